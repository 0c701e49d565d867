// The master's state, seen through its protocol. The order of events is forced
// by gates and by waiting for replies, and never by time.
#include "actors/master/master.h"

#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "actors/client/client.h"
#include "actors/client/client_session.h"
#include "actors/worker/worker.h"
#include "cluster/launch/connection.h"
#include "proto/job_control.pb.h"
#include "tests/support/graph_text.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using enum absl::StatusCode;

template <typename P, typename Request>
concept CanBeAsked = requires(Client& client, Address<P> peer,
                              const Request& request) {
  client.Call(peer, request);
};
static_assert(CanBeAsked<MasterProtocol, pb::AttachRequest>);
static_assert(!CanBeAsked<WorkerProtocol, pb::AttachRequest>);
static_assert(!CanBeAsked<ClientProtocol, pb::StatusRequest>);
static_assert(std::is_same_v<ReplyTo<WorkerProtocol, pb::StatusRequest>,
                             pb::WorkerStatus>);

static_assert(std::is_abstract_v<ActorOf<WorkerProtocol>>);
static_assert(!std::is_abstract_v<Worker>);

// Holds up the binding of a plan on its worker.
struct CompileGate {
  Outcome<absl::Status> reached;
  Outcome<absl::Status> opened;
};

class GatedKernel final : public Kernel {
 public:
  GatedKernel(KernelSetup& /*setup*/,
              const std::shared_ptr<CompileGate>& gate) {
    gate->reached.Give(absl::OkStatus());
    gate->opened.Wait().IgnoreError();
  }
  absl::Status Compute(KernelContext& /*context*/) override {
    return absl::OkStatus();
  }
};

class MasterTest : public testing::Test {
 protected:
  void SetUp() override {
    const auto ops = std::make_shared<CustomOps>();
    ASSERT_OK(ops->Add("Gated() -> () stateful", KernelOf<GatedKernel>(gate_)));
    ASSERT_OK_AND_ASSIGN(
        const auto connection,
        Connection::Open({.cluster = "local://1", .custom_ops = ops}));
    ASSERT_OK_AND_ASSIGN(client_, connection->client());
    ASSERT_OK_AND_ASSIGN(session_, ClientSession::Create(client_, {}));
    pb::GraphDef graph;
    ASSERT_TRUE(graph.ParseFromString(GraphBytes("one = Const() value=1")));
    pb::NodeDef& gated = *graph.add_node();
    gated.set_name("gated");
    gated.set_op("Gated");
    ASSERT_OK(session_->Extend(graph));
  }
  void TearDown() override { gate_->opened.Give(absl::OkStatus()); }

  absl::Status RunGated(const RunOptions& options = {}) {
    return session_->Run({}, {}, {"gated"}, nullptr, options);
  }

  // On the master, and on the worker.
  std::pair<int64_t, int64_t> Plans() {
    const ClusterStatus status = client_->GetStatus().value();
    return {status.plans, status.workers[0].plans};
  }
  void AwaitNoPlans() {
    const Clock::time_point deadline = Clock::now() + std::chrono::minutes(1);
    while (Plans() != std::pair<int64_t, int64_t>()) {
      ASSERT_LT(Clock::now(), deadline) << "the abandoned plan stays";
      std::this_thread::yield();
    }
  }

  const std::shared_ptr<CompileGate> gate_ = std::make_shared<CompileGate>();
  std::shared_ptr<Client> client_;
  std::shared_ptr<ClientSession> session_;
};

TEST_F(MasterTest, ACancellationEndsTheWaitForACompileAndFreesItsPlan) {
  CancellationToken token;
  auto run = std::async(std::launch::async,
                        [&] { return RunGated({.cancellation = &token}); });
  ASSERT_OK(gate_->reached.Wait());
  EXPECT_EQ(Plans().second, 1);
  token.Cancel();
  EXPECT_TRUE(FailsWith(run.get(), kCancelled, "while compiling"));
  gate_->opened.Give(absl::OkStatus());
  AwaitNoPlans();
  EXPECT_OK(RunGated());
}

TEST_F(MasterTest, ADeadlineEndsTheWaitForACompile) {
  const std::chrono::milliseconds brief(20);
  EXPECT_TRUE(FailsWith(RunGated({.timeout = brief}), kDeadlineExceeded,
                        "while compiling"));
  EXPECT_TRUE(FailsWith(
      session_->StartPartialRun({.target = {"gated"}}, {.timeout = brief}),
      kDeadlineExceeded, "while compiling"));
  gate_->opened.Give(absl::OkStatus());
  AwaitNoPlans();
}

TEST_F(MasterTest, AbandoningACompileLeavesAnEqualOneAlone) {
  auto patient = std::async(std::launch::async, [&] { return RunGated(); });
  ASSERT_OK(gate_->reached.Wait());
  EXPECT_TRUE(FailsWith(RunGated({.timeout = std::chrono::milliseconds(20)}),
                        kDeadlineExceeded));
  gate_->opened.Give(absl::OkStatus());
  EXPECT_OK(patient.get());
  EXPECT_OK(RunGated());
}

TEST_F(MasterTest, AGraphTooLargeToParseOnAnActorArrivesWhole) {
  const std::string text(size_t{1} << 20, 't');
  pb::GraphDef graph;
  pb::NodeDef& large = *graph.add_node();
  large.set_name("large");
  large.set_op("Const");
  (*large.mutable_attr())["dtype"].set_type(pb::DT_STRING);
  pb::TensorProto& value = *(*large.mutable_attr())["value"].mutable_tensor();
  value.set_dtype(pb::DT_STRING);
  value.add_string_val(text);
  ASSERT_OK(session_->Extend(graph));
  std::vector<Tensor> fetches;
  ASSERT_OK(session_->Run({}, {"large"}, {}, &fetches));
  EXPECT_TRUE(fetches[0].scalar<std::string>() == text);
}

TEST_F(MasterTest, AnActorRefusesWhatWasMeantForAnotherKind) {
  const Address<WorkerProtocol> not_a_worker = {client_->master().endpoint};
  EXPECT_TRUE(FailsWith(client_->Call(not_a_worker, pb::FreePlanRequest()),
                        kUnimplemented));
  EXPECT_TRUE(
      FailsWith(client_->CallQueue(pb::StopJobsRequest()), kUnimplemented));
}

TEST_F(MasterTest, AForkedChildDropsItsSessionWithoutWaiting) {
  ASSERT_OK_AND_ASSIGN(auto plan, session_->Compile({.fetch = {"one"}}));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool is_refused =
        absl::IsFailedPrecondition(client_->GetStatus().status());
    plan.reset();
    session_.reset();
    client_.reset();
    _exit(is_refused ? 0 : 1);
  }
  int ending = -1;
  ASSERT_EQ(waitpid(child, &ending, 0), child);
  EXPECT_EQ(ending, 0);
  std::vector<Tensor> fetches;
  EXPECT_OK(plan->Run({}, &fetches, {}));
}

}  // namespace
}  // namespace troupe
