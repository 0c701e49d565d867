#ifndef TROUPE_RUNTIME_DEVICE_FLUSH_DENORMALS_H_
#define TROUPE_RUNTIME_DEVICE_FLUSH_DENORMALS_H_

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace troupe {

// While it lives, this thread treats denormal floats as zero, as TensorFlow's
// threads do. They arise in an optimiser's decaying slots, and are slow.
class FlushDenormals {
#ifdef __SSE__
 public:
  FlushDenormals() : saved_(_mm_getcsr()) {
    _mm_setcsr(saved_ | kFlushAndReadAsZero);
  }
  ~FlushDenormals() { _mm_setcsr(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  static constexpr unsigned kFlushAndReadAsZero = 0x8040;
  unsigned saved_;
#endif
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_FLUSH_DENORMALS_H_
