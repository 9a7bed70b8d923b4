// The runner's command line, which a library's task may add to.
#pragma once

#include <math.h>
#include <stdlib.h>

#include <functional>

#include "runner/requests.h"
#include "runner/service.h"

namespace runner {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Command {
  size_t least_words, most_words;
  std::vector<std::string> options;  // beside those that all take
};

struct CommandLine {
  std::string command;
  std::vector<std::string> words;
  std::map<std::string, const char*> options = {{"--device", "0"}, {"--threads", "0"}, {"--weights", nullptr}, {"--calls", "100"}, {"--tolerance", nullptr}};

  CommandLine(int count, char** given, const std::map<std::string, Command>& commands) : command(count > 1 ? given[1] : "") {
    const auto found = commands.find(command);
    if (found == commands.end()) throw UsageError("name one of the commands");
    for (const std::string& option : found->second.options) options[option] = nullptr;
    bool has_options = true;
    for (int i = 2; i < count; ++i) {
      if (!has_options || strncmp(given[i], "--", 2)) words.push_back(given[i]);
      else if (!given[i][2]) has_options = false;
      else if (!options.count(given[i])) throw UsageError(unknown(given[i], commands));
      else if (i + 1 == count) throw UsageError(std::string(given[i]) + " needs a value");
      else options[given[i]] = given[i + 1], ++i;
    }
    if (words.size() < found->second.least_words || words.size() > found->second.most_words)
      throw UsageError("that is the wrong number of files or texts for " + command);
  }

  // Null if it was not given.
  const char* text(const char* option) const { return options.count(option) ? options.at(option) : nullptr; }

  double number(const char* option, double least, bool is_whole = true, double most = 1e8) const {
    const char* given = text(option);
    if (!given) return 0;
    char* end;
    const double value = strtod(given, &end);
    if (end == given || *end || !(value >= least && value <= most) || (is_whole && value != floor(value)))
      throw UsageError(std::string(option) + " cannot be '" + given + "': it is " + range(least, most, is_whole));
    return value;
  }

 private:
  static std::string range(double least, double most, bool is_whole) {
    char text[80];
    snprintf(text, sizeof text, "a %snumber from %g to %g", is_whole ? "whole " : "", least, most);
    return text;
  }

  std::string unknown(const std::string& option, const std::map<std::string, Command>& commands) const {
    for (const auto& [_, other] : commands) {
      if (std::count(other.options.begin(), other.options.end(), option)) return command + " takes no " + option;
    }
    return "there is no option " + option;
  }
};

struct Extension {
  std::string usage;
  std::map<std::string, Command> commands;
  std::function<void(const CommandLine& line, Service& service)> perform;
  std::function<std::string(const Message& request, Service& service)> answer;
};

int run_with(const Extension& extension, const ait_api* api, int count, char** words);

}  // namespace runner
