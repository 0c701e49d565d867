#include "client/cli/interruption.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

namespace troupe {

Interruption::Interruption(From from) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  watcher_ = std::thread([this, signals, from] {
    for (int number = 0; sigwait(&signals, &number) == 0 && !finished_;) {
      if (token_.cancelled() && from == From::kUser && number != SIGUSR1)
        std::_Exit(128 + number);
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
