#include "runtime/device/one_thread.h"

#include <omp.h>

namespace troupe {

// Since OpenMP 5, each thread has this setting for itself.
OneThread::OneThread() : levels_before_(omp_get_max_active_levels()) {
  omp_set_max_active_levels(0);
}

OneThread::~OneThread() { omp_set_max_active_levels(levels_before_); }

}  // namespace troupe
