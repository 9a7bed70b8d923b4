// Attention's two products, whose operands are not packed at build time.
#pragma once

#include "cpu/anchors.h"
#include "cpu/panels.h"
#include "cpu/vectors.h"

namespace ait {

constexpr int64_t kFewQueries = 2;  // for which packing the keys and values costs more than it saves

struct Rows {
  const float* first;
  int64_t stride, count, length;

  const float* operator[](int64_t row) const { return first + row * stride; }
  Rows part(int64_t row, int64_t most) const { return {(*this)[row], stride, index_min(count - row, most), length}; }

  void prefetch(int64_t begin, int64_t end) const {
    for (int64_t row = begin; row < index_min(end, count); ++row) prefetch_run((*this)[row], 0, length);
  }
};

inline void pack_keys(const Rows keys, float* __restrict to) {
  for (int64_t first = 0; first < kPanel; first += kVectorLanes) {
    int64_t k = 0;
    for (; first + kVectorLanes <= keys.count && k + kVectorLanes <= keys.length; k += kVectorLanes)
      transpose(keys[first] + k, keys.stride, to + k * kPanel + first, kPanel);
    for (; k < keys.length; ++k) {
      put(to + k * kPanel + first, Vector{});
      for (int64_t key = first; key < index_min(keys.count, first + kVectorLanes); ++key) to[k * kPanel + key] = keys[key][k];
    }
  }
}

inline void pack_values(const Rows values, float* __restrict to) {
  for (int64_t key = 0; key < values.count; ++key, to += kPanel) {
    const float* from = values[key];
    for (int first = 0; first < kPanel; first += kVectorLanes) {
      put(to + first, first + kVectorLanes <= values.length ? vector_at(from + first) : Vector{});
    }
    for (int64_t i = values.length / kVectorLanes * kVectorLanes; i < values.length; ++i) to[i] = from[i];
  }
}

inline void score_in_place(const float* query, const Rows keys, float* scores) {
  const int64_t in_vectors = keys.length / kVectorLanes * kVectorLanes;
  put(scores + (keys.count - 1) / kVectorLanes * kVectorLanes, Vector{});
  for (int64_t key = 0; key < keys.count; ++key) {
    Vector products = {};
    for (int64_t i = 0; i < in_vectors; i += kVectorLanes) products += vector_at(query + i) * vector_at(keys[key] + i);
    float score = total_of(products);
    for (int64_t i = in_vectors; i < keys.length; ++i) score += query[i] * keys[key][i];
    scores[key] = score;
  }
}

// Returns the first column that it left.
template <int kVectors>
AIT_INLINE int64_t add_vectors(const float* weights, const Rows values, int64_t column, float* sums) {
  for (; column + kVectors * kVectorLanes <= values.length; column += kVectors * kVectorLanes) {
    Vector added[kVectors] = {};
    for (int64_t key = 0; key < values.count; ++key) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) added[v] += weights[key] * vector_at(values[key] + column + v * kVectorLanes);
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) put(sums + column + v * kVectorLanes, vector_at(sums + column + v * kVectorLanes) + added[v]);
  }
  return column;
}

inline void add_in_place(const float* weights, const Rows values, float* sums) {
  const int64_t in_vectors = add_vectors<1>(weights, values, add_vectors<4>(weights, values, 0, sums), sums);
  for (int64_t key = 0; key < values.count; ++key) {
    for (int64_t column = in_vectors; column < values.length; ++column) sums[column] += weights[key] * values[key][column];
  }
}

// Each row of scores is filled up to a whole vector. `packed` has room for one panel.
inline void score(const Rows queries, const Rows keys, float* scores, int64_t stride, float* packed) {
  if (queries.count <= kFewQueries) {
    for (int64_t row = 0; row < queries.count; ++row) score_in_place(queries[row], keys, scores + row * stride);
    return;
  }
  for (int64_t key = 0; key < keys.count; key += kPanel) {
    pack_keys(keys.part(key, kPanel), packed);
    multiply_panel({queries.first, queries.stride, packed, scores + key, stride, queries.count, keys.count - key, keys.length, false});
  }
}

// Without `adds`, the sums start from zero.
inline void add_weighted(const Rows weights, const Rows values, float* sums, int64_t stride, bool adds, float* packed) {
  if (weights.count <= kFewQueries) {
    if (!adds) __builtin_memset(sums, 0, weights.count * stride * sizeof(float));
    for (int64_t row = 0; row < weights.count; ++row) add_in_place(weights[row], values, sums + row * stride);
    return;
  }
  for (int64_t column = 0; column < values.length; column += kPanel) {
    const int64_t columns = index_min<int64_t>(values.length - column, kPanel);
    pack_values({values.first + column, values.stride, values.count, columns}, packed);
    multiply_panel({weights.first, weights.stride, packed, sums + column, stride, weights.count, columns, values.count, adds});
  }
}

}  // namespace ait
