// Each function that the observer defines takes the place of the C library's, which it calls through NEXT.
#pragma once

#include <dlfcn.h>

#define NEXT(name)                                                                          \
  ({                                                                                        \
    static __typeof__(&name) next;                                                          \
    if (!__atomic_load_n(&next, __ATOMIC_RELAXED))                                          \
      __atomic_store_n(&next, (__typeof__(&name))dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED); \
    next;                                                                                   \
  })

// Defines `name`, which does `before` and then what it always does.
#define BEFORE(type, name, parameters, arguments, before) \
  type name parameters {                                  \
    before;                                               \
    return NEXT(name) arguments;                          \
  }

// The same, with `after` done last. It can read `result`.
#define AFTER(type, name, parameters, arguments, after) \
  type name parameters {                                \
    type result = NEXT(name) arguments;                 \
    after;                                              \
    return result;                                      \
  }
