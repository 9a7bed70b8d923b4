// Text to ids: added tokens are found, and the text between them is normalised, split into words and encoded.
#pragma once

#include <optional>

#include "tokenizer/decoder.h"
#include "tokenizer/splitter.h"

namespace ait {

// Bytes of a text in which no special token is recognised.
struct Range {
  size_t begin, end;
};

class Tokenizer {
 public:
  explicit Tokenizer(const Tables& tables)
      : splitter_(tables.list<SplitterStep>("splitter")), vocabulary_(tables["model"]), raw_tokens_(tables["raw_tokens"]),
        normalised_tokens_(tables["normalised_tokens"]), spaces_(tables["spaces"]), word_characters_(tables["word_characters"]),
        flags_(tables.array<uint8_t>("flags")), single_(tables.array<Slot>("single")), pair_(tables.array<Slot>("pair")),
        splits_special_tokens_(tables.number("splits_special_tokens")), spelling_(tables) {
    for (const Tables& step : tables.list<Tables>("normaliser")) normaliser_.push_back(rewrite_of(step));
  }

  const Spelling& spelling() const { return spelling_; }

  // With no tokens around it. `plain` is in order.
  Ids encode(Text text, std::vector<Range> plain = {}) const {
    if (text.size() > kLongestText) throw Failure{AIT_BAD_TEXT, "the text is longer than 256 MB"};
    Ids ids;
    Work work{{vocabulary_, plain.empty() ? nullptr : flags_.data, &ids}, std::vector<std::string>(splitter_.size())};
    if (splits_special_tokens_ && plain.empty()) plain = {{0, text.size()}};
    const auto is_plain = [&](size_t begin, size_t end) { return overlaps(plain, begin, end); };
    find_added(raw_tokens_, text, is_plain, &ids, [&](size_t begin, size_t end) {
      const Text part = text.substr(begin, end - begin);
      const std::string normal = normalised(part);
      std::optional<std::vector<Range>> moved;  // found only if a special token turns up
      const auto is_still_plain = [&](size_t first, size_t last) {
        if (!moved) moved = after_normalising(plain, text, {begin, end});
        return overlaps(*moved, first, last);
      };
      find_added(normalised_tokens_, normal, is_still_plain, &ids, [&](size_t first, size_t last) {
        split(0, Text(normal).substr(first, last - first), !begin && !first, &work);
      });
    });
    return ids;
  }

  size_t added_around_one() const { return single_.size - 1; }

  // Adds the tokens that go around one text or a pair. `types` may be null.
  Ids framed(const Ids& first, const Ids* second, Ids* types) const {
    Ids ids;
    for (const Slot& slot : second ? pair_ : single_) {
      const Ids& own = slot.id == kFirstText || !second ? first : *second;
      if (slot.id >= 0) ids.push_back(slot.id);
      else ids.insert(ids.end(), own.begin(), own.end());
      if (types) types->resize(ids.size(), slot.type);
    }
    return ids;
  }

 private:
  static constexpr size_t kLongestText = 1 << 28;
  static constexpr int32_t kFirstText = -1;

  struct Slot {
    int32_t id, type;
  };

  struct Work {
    WordEncoder words;
    std::vector<std::string> buffers;  // one for each of the splitter's steps
  };

  static bool overlaps(const std::vector<Range>& ranges, size_t begin, size_t end) {
    const auto found = std::partition_point(ranges.begin(), ranges.end(), [&](const Range& range) { return range.end <= begin; });
    return found != ranges.end() && found->begin < end;
  }

  std::string normalised(Text text) const {
    std::string current(text), next;
    for (const Rewrite& rewrite : normaliser_) next.clear(), rewrite(current, &next), current.swap(next);
    return current;
  }

  std::vector<Range> after_normalising(const std::vector<Range>& ranges, Text text, Range part) const {
    const auto moved = [&](size_t position) {
      const size_t size = std::clamp(position, part.begin, part.end) - part.begin;
      return normaliser_.empty() ? size : normalised(text.substr(part.begin, size)).size();
    };
    std::vector<Range> found;
    for (const Range& range : ranges) {
      if (range.begin < part.end && range.end > part.begin) found.push_back({moved(range.begin), moved(range.end)});
    }
    return found;
  }

  bool touches_word(Text text, size_t begin, size_t end) const {
    return (begin && word_characters_[character_at(text, start_of_previous(text, begin))]) || (end < text.size() && word_characters_[character_at(text, end)]);
  }

  // Adds the leftmost and longest added tokens to `ids`, and gives `take` the stretches between them.
  template <class IsPlain, class Take>
  void find_added(const Trie& tokens, Text text, const IsPlain& is_plain, Ids* ids, const Take& take) const {
    size_t done = 0;
    for (size_t begin = 0, end; !tokens.is_empty() && begin < text.size(); begin = end) {
      int32_t id = -1;
      end = begin + 1;
      tokens.for_each_prefix(Trie::kRoot, text, begin, [&](int32_t found, size_t reached) {
        if (!(flags_[found] & kIsSpecial) || !is_plain(begin, reached)) id = found, end = reached;
      });
      if (id < 0 || (flags_[id] & kIsWholeWord && touches_word(text, begin, end))) continue;
      const size_t start = flags_[id] & kStripsLeft ? spaces_.start_of_run(text, begin, done) : begin;
      if (done < start) take(done, start);
      ids->push_back(id);
      done = flags_[id] & kStripsRight ? spaces_.end_of_run(text, std::max(end, done)) : end;
    }
    if (done < text.size()) take(done, text.size());
  }

  void split(size_t step, Text text, bool is_at_start, Work* work) const {
    if (step == splitter_.size()) return work->words.add(text);
    splitter_[step].apply(text, is_at_start, &work->buffers[step], [&](Text piece, bool is_first) { split(step + 1, piece, is_first, work); });
  }

  std::vector<Rewrite> normaliser_;
  std::vector<SplitterStep> splitter_;
  Vocabulary vocabulary_;
  Trie raw_tokens_, normalised_tokens_;
  CharacterSet spaces_, word_characters_;
  Span<uint8_t> flags_;
  Span<Slot> single_, pair_;
  bool splits_special_tokens_;
  Spelling spelling_;
};

}  // namespace ait
