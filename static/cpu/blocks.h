// How a matmul's result is cut into the blocks that tasks compute.
#pragma once

#include "cpu/context.h"

namespace ait {

struct Block {
  int64_t batch, row, rows, column, columns;
};

// One axis, cut into even spans of whole units.
class Cuts {
 public:
  Cuts(int64_t size, int64_t unit, int64_t longest)
      : size_(size), unit_(unit), units_(ceil_div(size, unit)), spans_(ceil_div(units_, longest / unit)) {}

  int64_t spans() const { return spans_; }
  int64_t start(int64_t span) const { return index_min(units_ * span / spans_ * unit_, size_); }
  int64_t length(int64_t span) const { return start(span + 1) - start(span); }
  int64_t units_in_span() const { return units_ / spans_; }
  bool can_cut_again() const { return spans_ < units_; }
  void cut_again() { ++spans_; }

  Cuts of_span(int64_t span, int64_t parts) const {
    Cuts inner(length(span), unit_, length(span) + unit_);
    inner.spans_ = parts;
    return inner;
  }

 private:
  int64_t size_, unit_, units_, spans_;
};

// The last block of each thread's run of tasks is cut into parts, so that the thread that ends first can share it.
class Blocks {
 public:
  // `gathers` says that blocks side by side would repeat work on the same rows.
  Blocks(int64_t batches, Cuts rows, Cuts columns, int64_t threads, bool gathers)
      : batches_(batches), threads_(threads), rows_(rows), columns_(columns) {
    if (threads == 1) return;
    const int64_t wanted = (gathers ? 4 : 12) * threads;
    const auto needs_more = [&] { return whole() < wanted || (whole() < 16 * threads && whole() % threads); };
    while (gathers && rows_.units_in_span() >= 8 && needs_more()) rows_.cut_again();
    while (columns_.can_cut_again() && needs_more()) columns_.cut_again();
    while (rows_.units_in_span() >= 8 && whole() < wanted) rows_.cut_again();
    while (rows_.units_in_span() >= 4 && whole() < threads) rows_.cut_again();
    if (whole() >= threads) parts_ = index_max<int64_t>(index_min<int64_t>(rows_.units_in_span() / 3, 4), 1);
  }

  int64_t tasks() const { return whole() + threads_ * (parts_ - 1); }

  Block operator[](int64_t task) const {
    const int64_t thread = task * threads_ / tasks(), last = ceil_div(whole() * (thread + 1), threads_) - 1;
    const int64_t part = task - thread * (parts_ - 1) - last, number = last + index_min<int64_t>(part, 0);
    const int64_t across = number % columns_.spans(), down = number / columns_.spans() % rows_.spans();
    Block block{number / columns_.spans() / rows_.spans(), rows_.start(down), rows_.length(down), columns_.start(across),
                columns_.length(across)};
    if (part < 0) return block;
    const Cuts parts = rows_.of_span(down, parts_);
    block.row += parts.start(part), block.rows = parts.length(part);
    return block;
  }

 private:
  int64_t whole() const { return batches_ * rows_.spans() * columns_.spans(); }

  const int64_t batches_, threads_;
  Cuts rows_, columns_;
  int64_t parts_ = 1;
};

}  // namespace ait
