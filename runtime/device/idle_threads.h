#ifndef TROUPE_RUNTIME_DEVICE_IDLE_THREADS_H_
#define TROUPE_RUNTIME_DEVICE_IDLE_THREADS_H_

namespace troupe {

// The threads that share a kernel's work spin for some milliseconds after it.
// This takes those of the caller off their cores until its next such kernel,
// for a wait in which other threads need the cores.
void RestIdleThreads();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_IDLE_THREADS_H_
