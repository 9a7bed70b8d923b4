// `task: transcribe`: Whisper's greedy search over a recording, window after window, as transformers does it.
#pragma once

#include <math.h>

#include "tasks/answer.h"
#include "tasks/rules.h"

namespace ait {

class Transcriber : public TaskWorker {
 public:
  Transcriber(Session* session, const Tables& tables, const Tokenizer* tokenizer)
      : session_(session), tokenizer_(tokenizer), rules_(tables["rules"]), steps_(session), features_(session, "features"), encode_(session, "encode"),
        start_(tables.array<int64_t>("start")), languages_(tables.list<Language>("languages")), tasks_(tables.array<int64_t>("tasks")),
        context_(tables.number("context")), hop_(tables.number("hop")), stride_(tables.number("stride")), bins_(encode_.largest("features", 1)),
        window_(encode_.largest("features", 2)), end_(tables.number("end")), first_time_(tables.number("first_timestamp")),
        latest_first_time_(tables.number("latest_first_timestamp")), has_timestamps_(tables.number("has_timestamps")) {}

  const Answer& transcribe(Span<float> samples, const ait_transcribe_options& options, void* stream) {
    for (const float& sample : samples) {
      if (!(fabsf(sample) < kLoudest)) throw Failure{AIT_BAD_AUDIO, "sample " + decimal(&sample - samples.data) + " is not a number from about -1 to 1"};
    }
    if (options.max_tokens < 0) throw Failure{AIT_BAD_OPTION, "max_tokens must not be negative"};
    const size_t frames = std::max(samples.size / hop_, window_);
    const bool has_times = has_timestamps_ || options.has_timestamps || frames > window_;
    Ids prompt = prompt_for(options, has_times);
    is_cut_short_ = false;
    answer_ = Answer(tokenizer_, options.on_text, options.context);
    try {
      const std::vector<float> spectrum = samples.size ? spectrogram(samples, frames, stream) : std::vector<float>();
      for (size_t first = 0; samples.size && first < frames && answer_.is_running();) {
        const size_t count = std::min(frames - first, window_);
        encode(spectrum, first, count, stream);
        first += keep_finished(search(&prompt, has_times, options.max_tokens, stream), count);
      }
    } catch (...) {
      session_reset(session_);
      throw;
    }
    answer_.prompt_tokens = prompt.size();
    answer_.end(is_cut_short_ ? AIT_AT_MAX_TOKENS : AIT_ENDED);
    return answer_;
  }

 private:
  static constexpr int64_t kToBeDetected = -1;  // in place of a language
  static constexpr float kLoudest = 100;        // above it, samples are integers that were not scaled

  struct Language {
    explicit Language(const Tables& tables) : code(tables.text("code")), token(tables.number("token")) {}
    Text code;
    int64_t token;
  };

  Ids prompt_for(const ait_transcribe_options& options, bool has_times) const {
    Ids prompt(start_.begin(), start_.end());
    if (languages_.empty() && (options.translates || (options.language && Text(options.language) != "en")))
      throw Failure{AIT_BAD_OPTION, "this model takes only English"};
    if (!languages_.empty() && (options.language || options.translates))
      prompt = {start_[0], options.language ? language_named(options.language) : kToBeDetected, tasks_[options.translates ? 1 : 0]};
    if (!has_times) prompt.push_back(first_time_ - 1);
    return prompt;
  }

  int64_t language_named(Text code) const {
    std::string known;
    for (const Language& language : languages_) {
      if (language.code == code) return language.token;
      known.append(" ").append(language.code);
    }
    throw Failure{AIT_BAD_OPTION, "there is no language " + in_quotes(code) + "; the model has:" + known};
  }

  // As [bins][frames]. A short recording is filled up with silence, and either is mirrored at its ends.
  std::vector<float> spectrogram(Span<float> samples, size_t frames, void* stream) {
    const int64_t length = std::max(samples.size, window_ * hop_), size = features_.largest("wave", 0), margin = (size - (window_ - 1) * hop_) / 2;
    std::vector<float> spectrum(bins_ * frames), wave(size), block(bins_ * window_);
    for (size_t first = 0; first < frames; first += window_) {
      for (int64_t i = 0; i < size; ++i) {
        const int64_t place = llabs(int64_t(first * hop_) + i - margin), mirrored = std::min(place, 2 * (length - 1) - place);
        wave[i] = uint64_t(mirrored) < samples.size ? samples[mirrored] : 0.f;
      }
      features_.set("wave", wave.data(), {wave.size()});
      features_.run(stream, block.data());
      for (size_t bin = 0; bin < bins_; ++bin) std::copy_n(&block[bin * window_], std::min(window_, frames - first), &spectrum[bin * frames + first]);
    }
    const float least = *std::max_element(spectrum.begin(), spectrum.end()) - 8.f;  // 80 dB below the recording's peak
    for (float& value : spectrum) value = (std::max(value, least) + 4.f) / 4.f;
    return spectrum;
  }

  void encode(const std::vector<float>& spectrum, size_t first, size_t count, void* stream) {
    std::vector<float> block(bins_ * window_);
    for (size_t bin = 0; bin < bins_; ++bin) std::copy_n(&spectrum[bin * (spectrum.size() / bins_) + first], count, &block[bin * window_]);
    encode_.set("features", block.data(), {1, bins_, window_});
    encode_.run(stream);
  }

  // One window's tokens, without the end token. The first window also settles the prompt's language.
  Ids search(Ids* prompt, bool has_times, size_t most, void* stream) {
    const auto likeliest = [&] { return steps_.choose({{Draw()}, {0}, marks_.data()}, stream)[0]; };
    size_t fed = 0;
    if (prompt->size() > 1 && (*prompt)[1] == kToBeDetected) {
      steps_.feed(0, {prompt->front()}, fed++, stream);
      marks_.assign(steps_.vocabulary(), kBanned);
      for (const Language& language : languages_) marks_[language.token] = kPlain;
      (*prompt)[1] = likeliest();
    }
    Ids tokens = *prompt;
    for (size_t made = 0; tokens.size() < context_ && (!most || made < most); ++made) {
      steps_.feed(0, tokens, std::exchange(fed, tokens.size()), stream);
      marks_.assign(steps_.vocabulary(), kPlain);
      rules_.mark(tokens, made, {}, marks_.data());
      if (has_times) mark_times({tokens.data() + prompt->size(), made});
      const int64_t token = likeliest();
      if (rules_.is_end(token)) return Ids(tokens.begin() + prompt->size(), tokens.end());
      tokens.push_back(token);
    }
    is_cut_short_ = true;
    return Ids(tokens.begin() + prompt->size(), tokens.end());
  }

  // A window starts with an early time. Later ones come in pairs, which end one segment and begin the next, and never fall.
  void mark_times(Span<int64_t> made) {
    const auto ban = [&](size_t begin, size_t end) { std::fill(marks_.begin() + std::min(begin, marks_.size()), marks_.begin() + std::min(end, marks_.size()), kBanned); };
    const auto is_time = [&](size_t back) { return made.size < back || made[made.size - back] >= first_time_; };
    std::replace(marks_.begin() + first_time_, marks_.end(), kPlain, kTimestamp);
    ban(first_time_ - 1, first_time_);
    if (!made.size) return ban(0, first_time_), ban(latest_first_time_ + 1, SIZE_MAX);
    const bool ends_segment = is_time(1) && !is_time(2);
    if (is_time(1)) ends_segment ? ban(0, end_) : ban(first_time_, SIZE_MAX);
    const int64_t latest = *std::max_element(made.begin(), made.end());
    if (latest >= first_time_) ban(first_time_, ends_segment ? latest : latest + 1);
  }

  // A segment that the window cut off is left to the next one. Returns how many frames are done.
  size_t keep_finished(Ids tokens, size_t frames) {
    const auto are_times = [&](int64_t a, int64_t b) { return a >= first_time_ && b >= first_time_; };
    const auto last_pair = std::adjacent_find(tokens.rbegin(), tokens.rend(), are_times);
    if (last_pair != tokens.rend() && (last_pair == tokens.rbegin() || tokens.back() < first_time_)) {
      if (const size_t done = (last_pair[1] - first_time_) * stride_) frames = done;
      tokens.erase(last_pair.base(), tokens.end());
    }
    for (size_t i = 0; i < tokens.size() && answer_.is_running(); ++i) answer_.add(tokens[i]);
    return frames;
  }

  Session* session_;
  const Tokenizer* tokenizer_;
  Rules rules_;
  Steps steps_;
  Call features_, encode_;
  Span<int64_t> start_;
  std::vector<Language> languages_;
  Span<int64_t> tasks_;                      // the tokens for transcribing and for translating
  size_t context_, hop_, stride_, bins_, window_;  // a timestamp counts strides of frames, which are a hop of samples apart
  int64_t end_, first_time_, latest_first_time_;
  bool has_timestamps_;
  bool is_cut_short_ = false;  // whether a window ran out of tokens
  std::vector<uint8_t> marks_;
  Answer answer_;
};

}  // namespace ait
