#include "runtime/pjrt/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace troupe {

class Compiler::Workshop {
 public:
  Workshop(std::shared_ptr<PluginClient> client, int device)
      : client_(std::move(client)), device_(device) {}
  ~Workshop() {
    for (std::thread& thread : threads_) thread.join();
  }
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;

  std::shared_ptr<Compilation> Start(std::string module) {
    const size_t hash = std::hash<std::string>()(module);
    const LockGuard hold(mutex_);
    std::shared_ptr<Compilation> compilation = known_[hash].lock();
    if (compilation != nullptr && compilation->module_ == module &&
        !compilation->HasFailed())
      return compilation;
    absl::erase_if(known_,
                   [](const auto& entry) { return entry.second.expired(); });
    compilation = std::make_shared<Compilation>(std::move(module));
    known_[hash] = compilation;
    waiting_.push_back(compilation);
    if (threads_.size() < std::min(busy_ + waiting_.size(), kMostThreads))
      threads_.emplace_back([this] { Work(); });
    changed_.Signal();
    return compilation;
  }

  bool IsBusy() {
    const LockGuard hold(mutex_);
    return busy_ > 0;
  }

  void Close() {
    const LockGuard hold(mutex_);
    is_closed_ = true;
    changed_.SignalAll();
  }

 private:
  // So that one long compilation does not hold up every plan.
  static constexpr size_t kMostThreads = 4;

  void Work() {
    while (const std::shared_ptr<Compilation> next = AwaitNext()) {
      auto executable = client_->Compile(device_, next->module_);
      const absl::Status outcome =
          Annotate(executable.status(), "the plug-in cannot compile it");
      if (outcome.ok()) next->executable_ = *std::move(executable);
      const LockGuard hold(mutex_);
      --busy_;
      next->done_.Open(outcome);
    }
  }

  std::shared_ptr<Compilation> AwaitNext() {
    const LockGuard hold(mutex_);
    while (!is_closed_) {
      if (waiting_.empty()) {
        changed_.Wait(mutex_);
        continue;
      }
      std::shared_ptr<Compilation> next = waiting_.front().lock();
      waiting_.pop_front();
      if (next == nullptr) continue;
      ++busy_;
      return next;
    }
    return nullptr;
  }

  const std::shared_ptr<PluginClient> client_;
  const int device_;
  Mutex mutex_;
  CondVar changed_;
  // By the hash of the module.
  absl::flat_hash_map<size_t, std::weak_ptr<Compilation>> known_
      ABSL_GUARDED_BY(mutex_);
  std::deque<std::weak_ptr<Compilation>> waiting_ ABSL_GUARDED_BY(mutex_);
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
};

Compiler::Compiler(std::shared_ptr<PluginClient> client, int device)
    : workshop_(std::make_unique<Workshop>(std::move(client), device)) {}

Compiler::~Compiler() {
  workshop_->Close();
  if (!IsBusy()) return;
  on_exit(
      [](int /*status*/, void* left) { delete static_cast<Workshop*>(left); },
      workshop_.release());
}

bool Compiler::IsBusy() const { return workshop_->IsBusy(); }

std::shared_ptr<Compilation> Compiler::Start(std::string module) {
  return workshop_->Start(std::move(module));
}

}  // namespace troupe
