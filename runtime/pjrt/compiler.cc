#include "runtime/pjrt/compiler.h"

#include <utility>

namespace troupe {

Compiler::~Compiler() {
  {
    const LockGuard hold(mutex_);
    is_ending_ = true;
    changed_.Signal();
  }
  if (thread_.joinable()) thread_.join();
}

std::shared_ptr<Compilation> Compiler::Start(std::string module) {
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
  if (!thread_.joinable()) thread_ = std::thread([this] { Work(); });
  changed_.Signal();
  return compilation;
}

std::shared_ptr<Compilation> Compiler::AwaitNext() {
  const LockGuard hold(mutex_);
  while (!is_ending_) {
    if (waiting_.empty()) {
      changed_.Wait(mutex_);
      continue;
    }
    std::shared_ptr<Compilation> next = waiting_.front().lock();
    waiting_.pop_front();
    if (next != nullptr) return next;
  }
  return nullptr;
}

void Compiler::Work() {
  while (const std::shared_ptr<Compilation> next = AwaitNext()) {
    auto executable = client_.Compile(device_, next->module_);
    const absl::Status outcome =
        Annotate(executable.status(), "the plug-in cannot compile it");
    if (outcome.ok()) next->executable_ = *std::move(executable);
    next->done_.Open(outcome);
  }
}

}  // namespace troupe
