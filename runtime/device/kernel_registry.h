#ifndef TROUPE_RUNTIME_DEVICE_KERNEL_REGISTRY_H_
#define TROUPE_RUNTIME_DEVICE_KERNEL_REGISTRY_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device/kernel.h"

namespace troupe {

using KernelFactory =
    std::function<absl::StatusOr<std::unique_ptr<Kernel>>(KernelSetup&)>;
using KernelFunction = absl::Status (*)(KernelContext&);

// A factory for a kernel class K, whose constructor takes the setup and `args`.
template <typename K, typename... Args>
KernelFactory KernelOf(Args... args) {
  return
      [args...](KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
        return std::unique_ptr<Kernel>(new K(setup, args...));
      };
}

// A factory for a kernel that needs no attributes and no cache.
KernelFactory KernelOf(KernelFunction function);

// Kernels by op name. Filled once, then only read.
class KernelRegistry {
 public:
  // Ops that are not found here are sought in `parent`, which must outlive
  // this.
  explicit KernelRegistry(const KernelRegistry* parent = nullptr)
      : parent_(parent) {}

  void Add(const std::string& op, KernelFactory factory);
  void Add(const std::string& op, KernelFunction function) {
    Add(op, KernelOf(function));
  }

  bool Contains(const std::string& op) const { return Find(op) != nullptr; }
  std::vector<std::string> OpNames() const;  // Sorted.

  // UNIMPLEMENTED if the op has no kernel; otherwise what its factory says.
  absl::StatusOr<std::unique_ptr<Kernel>> Create(KernelSetup& setup) const;

 private:
  const KernelFactory* Find(const std::string& op) const;

  const KernelRegistry* parent_;
  std::map<std::string, KernelFactory> factories_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_KERNEL_REGISTRY_H_
