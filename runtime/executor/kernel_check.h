// Foretells what the CPU's kernels would refuse, without running them.
//
// A kernel refuses attributes, and combinations of types, when it is made. So
// the check makes it. Most kernels look at a single type only when they run.
// runtime/kernels/late_types.txt lists those refusals, as kernel_types_test
// finds them by running every kernel with every type.
#ifndef TROUPE_RUNTIME_EXECUTOR_KERNEL_CHECK_H_
#define TROUPE_RUNTIME_EXECUTOR_KERNEL_CHECK_H_

#include <map>
#include <string>
#include <vector>

#include "runtime/device/file_access.h"
#include "runtime/device/kernel_registry.h"
#include "runtime/device/resource.h"
#include "runtime/executor/program.h"

namespace troupe {

// The types that kernels refuse once they run, by "Op.attribute".
using LateTypes = std::map<std::string, std::vector<DType>>;

// Those of late_types.txt, and the text of that file for some.
const LateTypes& BuiltinLateTypes();
std::string LateTypesText(const LateTypes& types);

// Every type that a tensor can have.
std::vector<DType> TensorTypes();

// The kernels that it makes reach no file and no session's state. One thread at
// a time may use it.
class KernelCheck {
 public:
  // `kernels` must outlive it.
  explicit KernelCheck(const KernelRegistry& kernels);

  // The error with which the node's kernel would be refused, or would refuse
  // the node's types. The node's op must be known. The functions that it calls
  // are not looked at.
  absl::Status Check(const Node& node);

 private:
  CpuDevice device_;
  ResourceStore resources_;
  FileAccess no_files_{std::vector<std::string>()};
  KeptValues kept_;
  Program program_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_KERNEL_CHECK_H_
