// Prints, as JSON, what each stage of a callable's life costs:
//
//   troupe_growth CLUSTER GRAPH SECONDS
//
// The graph is fed a float scalar "x" and fetches "y". Steps run for SECONDS.

#include <atomic>
#include <chrono>
#include <fstream>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "actors/client/client.h"
#include "actors/client/client_session.h"
#include "actors/client/plan_handle.h"
#include "actors/host.h"
#include "cluster/launch/connection.h"
#include "cluster/state/load_model.h"
#include "proto/control.pb.h"

namespace troupe {
namespace {

// Stands between a router and its own endpoints while it lives, so it sees
// every message of a "local://" cluster.
class MessageCounter final : public Transport {
 public:
  explicit MessageCounter(Router& router) : router_(router) {
    router_.AddRoute(router_.host(), this);
  }

  // Stops counting.
  int64_t Finish() {
    router_.AddRoute(router_.host(), &router_);
    return count_;
  }

  TransportKind kind() const override { return router_.kind(); }
  void Send(Message message) override {
    ++count_;
    router_.Send(std::move(message));
  }

 private:
  Router& router_;
  std::atomic<int64_t> count_{0};
};

double PeakMegabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024 / 1e6;
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

absl::Status Measure(const std::string& cluster, const std::string& graph,
                     double seconds) {
  // It must outlive the host's threads, which may be sending through it.
  std::optional<MessageCounter> counter;
  TROUPE_ASSIGN_OR_RETURN(
      const std::shared_ptr<Connection> connection,
      Connection::OpenAsClient({.cluster = cluster, .threads = 1}));
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Client> client,
                          connection->client());
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<ClientSession> session,
                          ClientSession::Create(client, {}));

  const double megabytes_before = PeakMegabytes();
  Clock::time_point start = Clock::now();
  TROUPE_ASSIGN_OR_RETURN(const Model model, ReadModel(graph));
  TROUPE_RETURN_IF_ERROR(LoadModel(model, *session));
  const double load_seconds = SecondsSince(start);
  const double load_megabytes = PeakMegabytes() - megabytes_before;

  start = Clock::now();
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                          session->Compile({.feed = {"x"}, .fetch = {"y"}}));
  const double compile_seconds = SecondsSince(start);
  const double compile_megabytes = PeakMegabytes() - megabytes_before;

  const std::vector<Tensor> feeds = {Tensor::Scalar(1.5f)};
  std::vector<Tensor> fetches;
  const auto step = [&] { return plan->Run(feeds, &fetches, {}); };
  TROUPE_RETURN_IF_ERROR(step());
  counter.emplace(client->host().router());
  TROUPE_RETURN_IF_ERROR(step());
  const int64_t messages = counter->Finish();
  double steps = 0;
  for (start = Clock::now(); steps == 0 || SecondsSince(start) < seconds;
       ++steps)
    TROUPE_RETURN_IF_ERROR(step());

  std::cout
      << absl::StrFormat(
             R"({"load_ms":%g,"load_mb":%g,"compile_ms":%g,"compile_mb":%g,)"
             R"("us_per_step":%g,"messages":%d,"answer":%g})",
             load_seconds * 1e3, load_megabytes, compile_seconds * 1e3,
             compile_megabytes, SecondsSince(start) * 1e6 / steps, messages,
             fetches[0].data<float>()[0])
      << std::endl;
  return absl::OkStatus();
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  double seconds = 0;
  const absl::Status status =
      argc == 4 && absl::SimpleAtod(argv[3], &seconds)
          ? troupe::Measure(argv[1], argv[2], seconds)
          : absl::InvalidArgumentError(
                "usage: troupe_growth CLUSTER GRAPH SECONDS");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
