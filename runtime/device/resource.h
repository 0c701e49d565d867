#ifndef TROUPE_RUNTIME_DEVICE_RESOURCE_H_
#define TROUPE_RUNTIME_DEVICE_RESOURCE_H_

#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "runtime/core/mutex.h"
#include "runtime/core/status.h"

namespace troupe {

// State that outlives a kernel call: a variable, a table, a random stream. A
// resource tensor points straight at one, so using it costs no look-up. Steps
// run at once, so each kind locks for itself.
class Resource {
 public:
  explicit Resource(std::string name) : name_(std::move(name)) {}
  virtual ~Resource() = default;

  const std::string& name() const { return name_; }

  // Returns to the state of a new resource. Handles stay valid.
  virtual void Clear() = 0;

 private:
  const std::string name_;
};

// The named resources of one session on one device. Thread-safe.
class ResourceStore {
 public:
  ResourceStore() : ResourceStore(nullptr, {}) {}

  // Resources in `shared_containers` are kept in `shared`, where other sessions
  // can find them.
  ResourceStore(std::shared_ptr<ResourceStore> shared,
                std::set<std::string> shared_containers)
      : shared_(std::move(shared)),
        shared_containers_(std::move(shared_containers)) {}

  // The resource called `name`, made as T(name, args...) if it is new.
  template <typename T, typename... Args>
  absl::StatusOr<std::shared_ptr<T>> FindOrCreate(const std::string& container,
                                                  const std::string& name,
                                                  const Args&... args) {
    auto resource = std::dynamic_pointer_cast<T>(FindOrInsert(
        container, name,
        [&]() -> ResourcePtr { return std::make_shared<T>(name, args...); }));
    if (resource == nullptr) {
      return InvalidArgument("the name '", name,
                             "' already belongs to another kind of resource");
    }
    return resource;
  }

  // Clears every resource in `container`.
  void Clear(const std::string& container);

 private:
  ResourcePtr FindOrInsert(const std::string& container,
                           const std::string& name,
                           absl::FunctionRef<ResourcePtr()> make);

  const std::shared_ptr<ResourceStore> shared_;
  const std::set<std::string> shared_containers_;
  Mutex mutex_;
  std::map<std::string, std::map<std::string, ResourcePtr>> containers_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_RESOURCE_H_
