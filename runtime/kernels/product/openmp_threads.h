#ifndef TROUPE_RUNTIME_KERNELS_PRODUCT_OPENMP_THREADS_H_
#define TROUPE_RUNTIME_KERNELS_PRODUCT_OPENMP_THREADS_H_

#include <omp.h>

namespace troupe {

// Tells oneDNN how many threads to use while this lives. The calling thread may
// be a host program's, so its own setting is put back.
class OpenMpThreads {
 public:
  explicit OpenMpThreads(int threads) : previous_(omp_get_max_threads()) {
    omp_set_num_threads(threads);
  }
  ~OpenMpThreads() { omp_set_num_threads(previous_); }
  OpenMpThreads(const OpenMpThreads&) = delete;
  OpenMpThreads& operator=(const OpenMpThreads&) = delete;

 private:
  const int previous_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_PRODUCT_OPENMP_THREADS_H_
