#include "runtime/device/idle_threads.h"

#include <omp.h>

namespace troupe {

void RestIdleThreads() {
  omp_pause_resource(omp_pause_soft, omp_get_initial_device());
}

}  // namespace troupe
