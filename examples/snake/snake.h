// The arithmetic that both sources share.
#pragma once

#include <math.h>

#ifndef ON_DEVICE
#define ON_DEVICE
#endif

ON_DEVICE inline float snake(float x, float alpha, float epsilon) {
  const float wave = sinf(alpha * x);
  return x + wave * wave / (alpha + epsilon);
}
