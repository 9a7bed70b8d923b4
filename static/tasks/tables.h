// Reads the tables that aitbuild/formats/tables.py wrote into the library. A missing value is empty, or zero.
#pragma once

#include <stdint.h>

#include <string>
#include <string_view>
#include <vector>

#include "tasks/failure.h"

namespace ait {

template <class T>
struct Span {
  const T* data = nullptr;
  size_t size = 0;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
  const T& operator[](size_t position) const { return data[position]; }
};

class Tables {
 public:
  explicit Tables(const char* image, std::string prefix = "") : image_(image), prefix_(std::move(prefix)) {}

  Tables operator[](const std::string& name) const { return Tables(image_, prefix_ + name + "."); }
  bool has(const std::string& name) const { return text(name).data() != nullptr; }

  std::string_view text(const std::string& name) const {
    const std::string path = prefix_ + name;
    for (const Entry& entry : Span<Entry>{reinterpret_cast<const Entry*>(image_ + 8), *reinterpret_cast<const uint64_t*>(image_)}) {
      if (std::string_view(image_ + entry.name, entry.name_size) == path) return {image_ + entry.value, entry.value_size};
    }
    return {};
  }

  template <class T>
  Span<T> array(const std::string& name) const {
    const std::string_view bytes = text(name);
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  int64_t number(const std::string& name) const { return has(name) ? array<int64_t>(name)[0] : 0; }
  double real(const std::string& name) const { return has(name) ? array<double>(name)[0] : 0; }

  // Each item is made from its own tables.
  template <class Item>
  std::vector<Item> list(const std::string& name) const {
    std::vector<Item> items;
    for (int64_t i = 0; i < number(name); ++i) items.emplace_back((*this)[name + "." + decimal(i)]);
    return items;
  }

 private:
  struct Entry {
    uint32_t name, name_size, value, value_size;
  };

  const char* image_;
  std::string prefix_;
};

}  // namespace ait
