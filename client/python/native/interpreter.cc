#include "client/python/native/interpreter.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "runtime/core/mutex.h"

namespace troupe::python {
namespace {

// Python handles a signal only between bytecodes, which a long run never
// reaches. This puts a handler in front of Python's. That may take no lock, so
// it wakes a thread, which cancels the main thread's run. Signals belong to the
// process, so there is one of these, and it is never destroyed.
class SignalWatch {
 public:
  static SignalWatch& Get() {
    if (instance_ == nullptr) {
      auto* const watch = new SignalWatch;
      // Making it ran Python, and so other threads.
      if (instance_ == nullptr) instance_ = watch;
    }
    return *instance_;
  }

  // False if this is not the main thread, or Python does not handle SIGINT.
  bool Watch(CancellationToken& token) {
    if (PyThread_get_thread_ident() != main_thread_ || !Install()) return false;
    const LockGuard lock(mutex_);
    token_ = &token;
    signals_ = 0;
    return true;
  }

  void Unwatch() {
    const LockGuard lock(mutex_);
    token_ = nullptr;
  }

 private:
  SignalWatch()
      : main_thread_(nb::cast<uint64_t>(nb::module_::import_("threading")
                                            .attr("main_thread")()
                                            .attr("ident"))) {
    sem_init(&wake_, 0, 0);
    std::thread([this] { CancelOnSignals(); }).detach();
  }

  // Each signal.signal() call removes the handler, so every run looks again.
  bool Install() {
    struct sigaction action;
    sigaction(SIGINT, nullptr, &action);
    if (action.sa_sigaction == OnSignal) return true;
    if (action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL)
      return false;
    const nb::module_ signal = nb::module_::import_("signal");
    const nb::object handler = signal.attr("getsignal")(SIGINT);
    signals_to_cancel_ =
        handler.is(nb::object(signal.attr("default_int_handler"))) ? 1 : 2;
    next_ = action;
    action.sa_sigaction = OnSignal;
    action.sa_flags |= SA_SIGINFO;
    return sigaction(SIGINT, &action, nullptr) == 0;
  }

  static void OnSignal(int number, siginfo_t* info, void* context) {
    // Another library's handler may have been put between two of these.
    if (handling_.exchange(true)) return PyErr_SetInterrupt();
    if ((next_.sa_flags & SA_SIGINFO) != 0) {
      next_.sa_sigaction(number, info, context);
    } else {
      next_.sa_handler(number);
    }
    if (SignalWatch* const watch = instance_) {
      ++watch->signals_;
      sem_post(&watch->wake_);
    }
    handling_ = false;
  }

  [[noreturn]] void CancelOnSignals() {
    for (;;) {
      sem_wait(&wake_);
      const LockGuard lock(mutex_);
      if (token_ != nullptr && signals_ >= signals_to_cancel_) token_->Cancel();
    }
  }

  static inline std::atomic<SignalWatch*> instance_;
  static inline std::atomic<bool> handling_;
  static inline std::atomic<int> signals_to_cancel_;
  static inline struct sigaction next_;

  const uint64_t main_thread_;
  sem_t wake_;
  std::atomic<int> signals_{0};  // Since the run began.
  Mutex mutex_;
  CancellationToken* token_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

// The process that first used Troupe, which only process-wide state can tell a
// forked child. Guarded by the interpreter's lock.
pid_t first_user = 0;

}  // namespace

void Check(const absl::Status& status) {
  if (status.ok()) return;
  const nb::object type = nb::module_::import_("troupe._error").attr("Error");
  const nb::bytes message(status.message().data(), status.message().size());
  const nb::object error =
      type(absl::StatusCodeToString(status.code()).c_str(),
           message.attr("decode")("utf-8", "backslashreplace"));
  PyErr_SetObject(type.ptr(), error.ptr());
  throw nb::python_error();
}

bool IsForked() { return first_user != 0 && first_user != getpid(); }

void CheckNotForked() {
  if (first_user == 0) first_user = getpid();
  if (IsForked()) {
    Check(absl::FailedPreconditionError(
        "this process was forked from one that had used Troupe, and lacks its "
        "threads; use multiprocessing.get_context('spawn'), or fork first"));
  }
}

Unlocked::~Unlocked() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // An exiting interpreter unwinds its daemon threads, which would abort the
    // process from a destructor. Waiting for the exit is harmless.
    for (;;) pause();
  }
}

Interruption::Interruption(CancellationToken* callers)
    : callers_(callers), watched_(SignalWatch::Get().Watch(token_)) {
  if (callers_ != nullptr)
    subscription_ = callers_->Subscribe([this] { token_.Cancel(); });
}

Interruption::~Interruption() {
  if (callers_ != nullptr) callers_->Unsubscribe(subscription_);
  if (watched_) SignalWatch::Get().Unwatch();
}

void HandleSignals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace troupe::python
