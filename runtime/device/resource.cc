#include "runtime/device/resource.h"

namespace troupe {

ResourcePtr ResourceStore::FindOrInsert(const std::string& container,
                                        const std::string& name,
                                        absl::FunctionRef<ResourcePtr()> make) {
  if (shared_containers_.contains(container))
    return shared_->FindOrInsert(container, name, make);
  const LockGuard lock(mutex_);
  ResourcePtr& resource = containers_[container][name];
  if (resource == nullptr) resource = make();
  return resource;
}

void ResourceStore::Clear(const std::string& container) {
  const LockGuard lock(mutex_);
  const auto found = containers_.find(container);
  if (found == containers_.end()) return;
  for (auto& [name, resource] : found->second) resource->Clear();
}

}  // namespace troupe
