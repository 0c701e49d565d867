#include "client/cli/interruption.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

namespace troupe {

Interruption::Interruption() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  watcher_ = std::thread([this, signals] {
    for (int number = 0; sigwait(&signals, &number) == 0 && !finished_;) {
      if (token_.cancelled()) std::_Exit(128 + number);
      token_.Cancel();
    }
  });
}

Interruption::~Interruption() {
  finished_ = true;
  pthread_kill(watcher_.native_handle(), SIGINT);
  watcher_.join();
}

}  // namespace troupe
