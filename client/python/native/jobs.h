#ifndef TROUPE_CLIENT_PYTHON_NATIVE_JOBS_H_
#define TROUPE_CLIENT_PYTHON_NATIVE_JOBS_H_

#include "client/python/native/interpreter.h"

namespace troupe::python {

// What troupe/jobs.py builds on.
void BindJobs(nb::module_& module);

}  // namespace troupe::python

#endif  // TROUPE_CLIENT_PYTHON_NATIVE_JOBS_H_
