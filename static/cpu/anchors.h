// Matmul and attention. Their main loops are compiled once; a kernel brings its operands and its epilogue.
//
// A matmul's B is packed in panels of kPanel columns, as [panel][depth][kPanel], padded with zeros.
#pragma once

#include <type_traits>

#include "cpu/blocks.h"
#include "cpu/loop.h"
#include "kernels/patches.h"

namespace ait {

constexpr int kPanel = AIT_PANEL;  // as wide as the widest register tile among a library's levels
constexpr int kPieceRows = 48, kPieceColumns = 256;  // that an epilogue reduces to one value

// Runs a kernel's own code on a block of sums or scores.
using BlockFunction = void(const void* op, const Block& block, float* values, int64_t stride);

enum class FloatType { kFloat32, kFloat16, kBfloat16 };

template <class T>
constexpr FloatType kFloatType = std::is_same_v<T, f16> ? FloatType::kFloat16 : std::is_same_v<T, bf16> ? FloatType::kBfloat16 : FloatType::kFloat32;

struct Operand {
  const void* (*start)(const void* op, int64_t batch);
  int64_t stride;
  FloatType type = FloatType::kFloat32;
};

struct Codes;  // see cpu/quantised.h

// The largest block of one task, and the depth that it takes at once. A block is made of whole pieces.
struct Blocking {
  int rows, columns, depth;
};

struct Matmul {
  const void* op;
  int64_t batches, rows, columns, depth;
  Operand a, b;
  // Copies a block of A as floats, if A is a convolution's patches or holds codes. The block's columns are the depth.
  void (*gather_a)(const Matmul& matmul, const Block& block, float* to, int64_t stride);
  BlockFunction* finish;
  bool has_partials;  // so that blocks must be whole pieces
  Blocking blocking;
  const Codes* codes;  // if B is quantised
};

struct Attention {
  const void* op;
  int64_t batches, queries, keys;
  int head, value_head;
  int most_queries, most_keys;  // of a block
  int group;  // of neighbouring batches that have the same keys and values
  Operand query, key, value;
  float scale;
  bool queries_share_bias;
  int64_t (*horizon)(const void* op, int64_t batch, int64_t row);  // the query sees no key from that one on
  BlockFunction* fill_bias;
  BlockFunction* finish;
};

AIT_INLINE void wait_for_earlier_kernels() {}  // on a CPU they have ended

void run(const Context& context, const Matmul& matmul);
void run(const Context& context, const Attention& attention);

template <class Op, auto kStart>
const void* start_of(const void* op, int64_t batch) {
  return (static_cast<const Op*>(op)->*kStart)(batch);
}

template <class T>
AIT_INLINE void prefetch_run(const T* row, int64_t begin, int64_t end) {
  for (int64_t column = begin; column < end; column += 64 / sizeof(T)) __builtin_prefetch(row + column, 0, 2);
}

// With kPrefetches, the next tile's operands and results come into L2 while that tile is multiplied.
template <class Op, bool kPrefetches = false>
void finish_block(const void* shared, const Block& given, float* sums, int64_t stride) {
  const Op op = *static_cast<const Op*>(shared);  // local copies, which no store can alias
  const Block block = given;
  for (int64_t row = 0; row < block.rows; ++row) {
    op.finish(block.batch, block.row + row, block.column, block.column + block.columns, sums + row * stride, nullptr);
    if constexpr (kPrefetches) op.prefetch(block.batch, block.row + row + AIT_TILE_ROWS, block.column, block.column + block.columns);
  }
}

template <class Op>
void finish_and_reduce_block(const void* shared, const Block& given, float* sums, int64_t stride) {
  const Op op = *static_cast<const Op*>(shared);
  const Block block = given;
  static_assert(Op::kPieceRows == kPieceRows && Op::kPieceColumns == kPieceColumns, "the schedule has other pieces");
  float reduced[Op::kPartials * kMostColumns];
  for (int64_t row = block.row; row < block.row + block.rows; ++row, sums += stride) {
    op.finish(block.batch, row, block.column, block.column + block.columns, sums, reduced);
    op.for_each_partial([&](int number, auto kind, bool along_row, float* pieces) AIT_LAMBDA {
      using Kind = decltype(kind);
      const float* values = reduced + number * kMostColumns;
      if (along_row) {
        pieces += (block.batch * op.rows() + row) * ceil_div(op.columns(), kPieceColumns) + block.column / kPieceColumns;
        for (int64_t first = 0; first < block.columns; first += kPieceColumns) {
          *pieces++ = reduce_row<Kind, float>(index_min<int64_t>(kPieceColumns, block.columns - first),
                                              [&](int64_t i) AIT_LAMBDA { return values[first + i]; });
        }
      } else {
        pieces += (block.batch * ceil_div(op.rows(), kPieceRows) + row / kPieceRows) * op.columns() + block.column;
        for (int64_t i = 0; i < block.columns; ++i)
          pieces[i] = row % kPieceRows ? Kind::combine(pieces[i], values[i]) : values[i];
      }
    });
  }
}

template <class Op>
AIT_INLINE void gather_block(const Op op, const Block block, float* to, int64_t stride) {
  for (int64_t row = 0; row < block.rows; ++row, to += stride) {
    const Place<int64_t> corner = op.corner(block.row + row);
    if constexpr (Op::kChannels < 16 && Op::kTaps <= 64) {  // runs so short that checking each would cost most
      if (!corner.bits && block.columns == Op::kTaps * Op::kChannels) {
#pragma GCC unroll 64
        for (int tap = 0; tap < Op::kTaps; ++tap) {
          const float* from = op.a(block.batch) + (corner.offset + op.tap(tap).offset);
          __builtin_memcpy(to + tap * Op::kChannels, from, Op::kChannels * sizeof(float));
        }
        continue;
      }
    }
    int64_t number = block.column / Op::kChannels, channel = block.column % Op::kChannels;
    for (int64_t done = 0; done < block.columns; done += Op::kChannels - channel, channel = 0, ++number) {
      const Place<int64_t> tap = op.tap(number);
      const int64_t count = index_min<int64_t>(Op::kChannels - channel, block.columns - done);
      float* __restrict run = to + done;
      if (!is_inside(corner, tap)) {
        for (int64_t i = 0; i < count; ++i) run[i] = 0.f;
        continue;
      }
      const float* from = op.a(block.batch) + (corner.offset + tap.offset + channel);
      if (count == Op::kChannels) __builtin_memcpy(run, from, Op::kChannels * sizeof(float));  // which is inlined
      else __builtin_memcpy(run, from, count * sizeof(float));
    }
  }
}

template <class Op>
void gather_patches(const Matmul& matmul, const Block& block, float* to, int64_t stride) {
  gather_block(*static_cast<const Op*>(matmul.op), block, to, stride);
}

template <class Op>
void fill_bias(const void* shared, const Block& given, float* biases, int64_t stride) {
  const Op op = *static_cast<const Op*>(shared);
  const Block block = given;
  for (int64_t row = 0; row < block.rows; ++row, biases += stride) {
#pragma omp simd
    for (int64_t key = 0; key < block.columns; ++key) biases[key] = op.bias(block.batch, block.row + row, block.column + key);
  }
}

template <class Op>
int64_t horizon_of(const void* shared, int64_t batch, int64_t row) {
  const Op& op = *static_cast<const Op*>(shared);
  if constexpr (Op::kHasHorizon) return op.horizon(batch, row);
  else return op.keys();
}

template <class Op>
Matmul matmul_of(const Op& op) {
  decltype(Matmul::gather_a) gather = nullptr;
  BlockFunction* finish = nullptr;
  if constexpr (Op::kTaps > 0) gather = gather_patches<Op>;
  if constexpr (Op::kPartials > 0) finish = finish_and_reduce_block<Op>;
  else finish = finish_block<Op, /*kPrefetches=*/true>;
  return {&op, op.batches(), op.rows(), op.columns(), op.depth(),
          {start_of<Op, &Op::a>, op.a_stride()}, {start_of<Op, &Op::b>, op.b_stride(), kFloatType<typename Op::B>},
          gather, finish, Op::kPartials > 0, Op::kBlocking, nullptr};
}

template <class Op>
int matmul(const Context& context, const Op& op) {
  run(context, matmul_of(op));
  return 0;
}

template <class Op>
int attention(const Context& context, const Op& op) {
  run(context, Attention{&op, op.batches(), op.rows(), op.keys(), Op::kHead, Op::kValueHead, Op::kQueries, Op::kKeys, Op::kGroup,
                         {start_of<Op, &Op::query>, op.query_stride()},
                         {start_of<Op, &Op::key>, op.key_stride(), kFloatType<typename Op::Key>},
                         {start_of<Op, &Op::value>, op.value_stride(), kFloatType<typename Op::Value>},
                         Op::kScale, Op::kQueriesShareBias, horizon_of<Op>, fill_bias<Op>, finish_block<Op>});
  return 0;
}

}  // namespace ait
