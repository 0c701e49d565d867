#include "runtime/kernels/state/handle.h"

namespace troupe {

std::string SharedName(const KernelSetup& setup) {
  const std::string name = setup.attrs.String("shared_name");
  return name.empty() ? setup.name : name;
}

absl::Status WrongResource(const Resource* found, absl::string_view wanted) {
  if (found == nullptr) {
    return InvalidArgument("expected the handle of a ", wanted,
                           ", but got an empty handle");
  }
  return InvalidArgument("the resource '", found->name(), "' is not a ",
                         wanted);
}

}  // namespace troupe
