// Prints each case in which the tasks' blocks do not cover a matmul's result exactly once, or break their limits.
#include "cpu/blocks.h"

#include <algorithm>
#include <cstdio>
#include <vector>

bool is_sound(int batches, int rows, int columns, int height, int width, int threads, bool gathers) {
  constexpr int kMostRows = 144, kMostColumns = 256;
  const ait::Blocks blocks(batches, {rows, height, kMostRows}, {columns, width, kMostColumns}, threads, gathers);
  std::vector<char> visits(batches * rows * columns);
  for (int64_t task = 0; task < blocks.tasks(); ++task) {
    const ait::Block x = blocks[task];
    const bool is_inside = x.batch < batches && x.row + x.rows <= rows && x.column + x.columns <= columns;
    const bool fits = 0 < x.rows && x.rows <= kMostRows && 0 < x.columns && x.columns <= kMostColumns;
    if (!is_inside || !fits || x.row % height || x.column % width) return false;
    for (int64_t row = x.row; row < x.row + x.rows; ++row) {
      for (int64_t i = 0; i < x.columns; ++i) ++visits.at((x.batch * rows + row) * columns + x.column + i);
    }
  }
  return std::all_of(visits.begin(), visits.end(), [](char count) { return count == 1; });
}

int main() {
  for (int threads : {1, 2, 3, 5, 16, 96})
    for (int batches : {1, 3})
      for (int rows : {1, 6, 7, 35, 36, 49, 128, 145, 290, 1000})
        for (int columns : {1, 64, 65, 384, 700})
          for (auto [height, width] : {std::pair{6, 16}, {6, 64}, {48, 256}})
            for (bool gathers : {false, true})
              if (!is_sound(batches, rows, columns, height, width, threads, gathers))
                std::printf("%dx%dx%d in %dx%d on %d threads\n", batches, rows, columns, height, width, threads);
}
