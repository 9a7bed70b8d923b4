// Matmul and attention. Their main loops are compiled once; a kernel brings its operands and its epilogue.
//
// A matmul's B is packed in panels of kPanel columns, as [panel][depth][kPanel], padded with zeros.
#pragma once

#include "cpu/context.h"
#include "kernels/math.h"

namespace ait {

constexpr int kPanel = AIT_VECTOR_BYTES / 4 * AIT_TILE_VECTORS;

struct Block {
  int64_t batch, row, rows, column, columns;
};

// Runs a kernel's own code on a block of sums or scores.
using BlockFunction = void(const void* op, const Block& block, float* values, int64_t stride);

struct Operand {
  const void* (*start)(const void* op, int64_t batch);
  int64_t stride;
};

struct Matmul {
  const void* op;
  int64_t batches, rows, columns, depth;
  Operand a, b;
  void (*widen_b)(const void* from, float* to, int64_t count);  // null where B is float already
  BlockFunction* finish;
};

struct Attention {
  const void* op;
  int64_t batches, queries, keys;
  int head, value_head;
  Operand query, key, value;
  BlockFunction* add_bias;  // and scale
  BlockFunction* finish;
};

void run(const Context& context, const Matmul& matmul);
void run(const Context& context, const Attention& attention);

template <class Op, auto kStart>
const void* start_of(const void* op, int64_t batch) {
  return (static_cast<const Op*>(op)->*kStart)(batch);
}

template <class Op>
void finish_block(const void* shared, const Block& given, float* sums, int64_t stride) {
  const Op op = *static_cast<const Op*>(shared);  // local copies, which no store can alias
  const Block block = given;
  for (int64_t row = 0; row < block.rows; ++row) {
    op.finish(block.batch, block.row + row, block.column, block.column + block.columns, sums + row * stride);
  }
}

template <class Op>
void add_bias_to_block(const void* shared, const Block& given, float* scores, int64_t stride) {
  const Op op = *static_cast<const Op*>(shared);
  const Block block = given;
  for (int64_t row = 0; row < block.rows; ++row, scores += stride) {
#pragma omp simd
    for (int64_t key = 0; key < block.columns; ++key) {
      scores[key] = scores[key] * Op::kScale + op.bias(block.batch, block.row + row, block.column + key);
    }
  }
}

template <class T>
void widen_all(const void* from, float* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = widen(static_cast<const T*>(from)[i]);
}

template <class Op>
int matmul(const Context& context, const Op& op) {
  using B = typename Op::B;
  run(context, Matmul{&op, op.batches(), op.rows(), op.columns(), op.depth(),
                      {start_of<Op, &Op::a>, op.a_stride()}, {start_of<Op, &Op::b>, op.b_stride()},
                      sizeof(B) == sizeof(float) ? nullptr : widen_all<B>, finish_block<Op>});
  return 0;
}

template <class Op>
int attention(const Context& context, const Op& op) {
  run(context, Attention{&op, op.batches(), op.rows(), op.keys(), Op::kHead, Op::kValueHead,
                         {start_of<Op, &Op::query>, op.query_stride()}, {start_of<Op, &Op::key>, op.key_stride()},
                         {start_of<Op, &Op::value>, op.value_stride()}, add_bias_to_block<Op>, finish_block<Op>});
  return 0;
}

}  // namespace ait
