// Making and following the tensors that point at resources.
#ifndef TROUPE_RUNTIME_KERNELS_STATE_HANDLE_H_
#define TROUPE_RUNTIME_KERNELS_STATE_HANDLE_H_

#include <memory>
#include <string>
#include <typeinfo>

#include "runtime/device/kernel.h"
#include "runtime/device/resource.h"
#include "runtime/graph/state_kind.h"

namespace troupe {

// The node's `shared_name`, or its own name if that is empty.
std::string SharedName(const KernelSetup& setup);

// The session's resource for a node that has `container` and `shared_name`. If
// the name belongs to another kind, this fails the setup and gives no value.
template <typename T, typename... Args>
Tensor SharedHandle(KernelSetup& setup, const Args&... args) {
  auto resource = setup.environment.resources->FindOrCreate<T>(
      setup.attrs.String("container"), SharedName(setup), args...);
  setup.Fail(resource.status());
  return resource.ok() ? Tensor::Scalar<ResourcePtr>(*resource) : Tensor();
}

// The resource that `handle` points at, or null.
inline Resource* ResourceOf(const Tensor& handle) {
  return handle.dtype() == DType::kResource && handle.size() > 0
             ? handle.scalar<ResourcePtr>().get()
             : nullptr;
}

absl::Status WrongResource(const Resource* found, absl::string_view wanted);

// The resource of the final class T that `handle` points at. T::kKind names the
// class in an error.
template <typename T>
absl::StatusOr<T*> Follow(const Tensor& handle) {
  Resource* resource = ResourceOf(handle);
  if (resource == nullptr || typeid(*resource) != typeid(T)) [[unlikely]] {
    return WrongResource(resource, T::kKind);
  }
  return static_cast<T*>(resource);
}

// Input `index`, fit to be kept: copied if its memory may change later.
inline absl::StatusOr<Tensor> TakeToKeep(KernelContext& context, int index) {
  if (!context.input(index).IsVolatile()) return context.TakeInput(index);
  return context.device().allocator().Copy(context.input(index));
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_HANDLE_H_
