// The graphs of a session's recent calls. A graph holds its call's function, dims and pointers.
#pragma once

#include <stdint.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "gpu/vendor.h"

namespace ait {

// Held during a capture, and by whatever may wait for the whole device, which a capture does not survive.
// It is not inline, since a static library cannot hide such a symbol.
extern std::mutex capture_mutex;

class GraphCache {
 public:
  using Key = std::vector<int64_t>;

  struct Entry {
    Key key;
    AIT_GPU(GraphExec_t) graph = nullptr;
    uint64_t last_use = 0;
    int uses = 0;
  };

  explicit GraphCache(size_t key_length) : entries_(kCapacity, Entry{Key(key_length)}) {}

  ~GraphCache() {
    for (Entry& entry : entries_) clear(entry);
  }

  // The entry for a key, which takes the place of the least recently used one if it is new.
  Entry& use(const Key& key) {
    auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.key == key; });
    if (found == entries_.end()) {
      found = std::min_element(entries_.begin(), entries_.end(),
                               [](const Entry& a, const Entry& b) { return a.last_use < b.last_use; });
      clear(*found);
      found->key = key;
    }
    found->last_use = ++clock_;
    found->uses += found->uses < 2;
    return *found;
  }

 private:
  static constexpr int kCapacity = 32;

  static void clear(Entry& entry) {
    if (entry.graph) {
      const std::lock_guard<std::mutex> alone(capture_mutex);
      vendor::destroy_graph(entry.graph);
    }
    entry.graph = nullptr;
    entry.uses = 0;
  }

  std::vector<Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace ait
