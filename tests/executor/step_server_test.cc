// A StepClient and some StepServers, each on a host of its own, joined by a
// network that shuffles messages and whose links can be cut.

#include "runtime/executor/steps/step_server.h"

#include <gmock/gmock.h>

#include <future>
#include <random>
#include <set>
#include <thread>

#include "runtime/executor/steps/step_client.h"
#include "runtime/executor/steps/step_tree.h"
#include "tests/executor/plan_on_devices.h"
#include "tests/support/eventually.h"
#include "tests/support/graph_text.h"
#include "tests/support/shuffling_transport.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

template <typename Side>
struct SinkOf final : MessageSink {
  SinkOf(Side& side, Allocator& memory) : side(side), memory(memory) {}
  void Deliver(Message message) override { side.Deliver(std::move(message)); }
  void HostLost(HostId host, const absl::Status& reason) override {
    side.HostLost(host, reason);
  }
  Allocator& allocator() override { return memory; }

  Side& side;
  Allocator& memory;
};

// The last host is the client's.
class StepRig {
 public:
  // With a `fan_out`, steps go through a tree.
  explicit StepRig(PlanOnDevices& plan, uint32_t fan_out = 0)
      : routers_(plan.parts.size() + 1),
        network_(
            [this](const Message& message) { return RouterFor(message); }) {
    for (Router& router : routers_) {
      peers_.push_back({.endpoint = router.NewEndpoint()});
      for (const Router& other : routers_)
        router.AddRoute(other.host(), &network_);
    }
    const pb::PlanInterface& interface = plan.plan.interface();
    for (int i = 0; i < client(); ++i) {
      peers_[i].device = interface.worker(i).device();
      peers_[i].limits_memory =
          plan.parts[i]->device.host().allocator().has_own_limit();
      route_.workers.push_back(peers_[i]);
    }
    route_.fan_out = fan_out;
    const std::vector<uint32_t> parents = ParentsInTree(client(), fan_out);
    for (int i = 0; i < client(); ++i) {
      admissions_.push_back(std::make_unique<Admission>(
          plan.parts[i]->device.host().allocator(), timer_));
      StepServer& server = *servers_.emplace_back(std::make_unique<StepServer>(
          peers_[i].endpoint, HostAt(i), *admissions_[i], nullptr));
      std::vector<StepPeer> peers(client());
      for (const uint32_t peer : plan.plan.partition(i).peer())
        peers[peer] = peers_[peer];
      for (int peer = 0; peer < client(); ++peer) {
        if (std::cmp_equal(parents[i], peer) ||
            std::cmp_equal(parents[peer], i))
          peers[peer] = peers_[peer];
      }
      EXPECT_OK(server.AddPlan(0, plan.parts[i]->program, peers));
      routers_[i].Attach(peers_[i].endpoint,
                         std::make_shared<SinkOf<StepServer>>(
                             server, plan.parts[i]->device.host().allocator()));
    }
    client_.emplace(peers_.back().endpoint, HostAt(client()));
    routers_.back().Attach(
        peers_.back().endpoint,
        std::make_shared<SinkOf<StepClient>>(*client_, client_memory_));
    route_.fetch_names.resize(interface.fetch_size());
    for (const auto& feed : interface.feed()) {
      auto& destinations = route_.feeds.emplace_back();
      for (const auto& to : feed.destination())
        destinations.push_back({to.worker(), to.edge()});
    }
  }

  ~StepRig() {
    timer_.Stop();
    for (const auto& server : servers_) server->RemovePlan(0);
    network_.Stop();
    scheduler_.Stop();
  }

  int client() const { return static_cast<int>(routers_.size()) - 1; }
  StepServer& server(int index) { return *servers_[index]; }

  using Result = absl::StatusOr<std::vector<float>>;
  std::future<Result> Start(std::vector<Tensor> feeds, StopSignal stop = {}) {
    const auto promise = std::make_shared<std::promise<Result>>();
    client_->Start(
        route_, 0, absl::MakeSpan(feeds), stop,
        [this, promise](const absl::Status& status, ClientStep& step) {
          if (!status.ok()) return promise->set_value(status);
          std::vector<Tensor> fetches(route_.fetch_names.size());
          for (size_t i = 0; i < fetches.size(); ++i)
            fetches[i] = step.TakeFetch(static_cast<int>(i));
          promise->set_value(PlanOnDevices::Values(std::move(fetches)));
        });
    return promise->get_future();
  }

  // Messages are lost at once, and both ends notice.
  void Cut(int a, int b) {
    SetCut(a, b, true);
    routers_[a].LoseHost(routers_[b].host(), Unavailable("it was cut off"));
    routers_[b].LoseHost(routers_[a].host(), Unavailable("it was cut off"));
  }
  void SetCut(int a, int b, bool is_cut) {
    const LockGuard lock(mutex_);
    for (const auto& link : {std::pair(a, b), std::pair(b, a)}) {
      cut_.erase(link);
      if (is_cut) cut_.insert(link);
    }
  }

  // From now on the network holds on to tensors for a while after it has
  // delivered them, as MPI does until its sender next polls.
  void KeepSentTensors() { keeps_sent_ = true; }

 private:
  int IndexOf(Endpoint endpoint) const {
    return static_cast<int>(
        std::ranges::find(peers_, endpoint, &StepPeer::endpoint) -
        peers_.begin());
  }
  bool IsCut(int a, int b) {
    const LockGuard lock(mutex_);
    return cut_.contains({a, b});
  }
  Router* RouterFor(const Message& message) {
    if (keeps_sent_ && !message.parcels.empty()) {
      scheduler_.Post([kept = message.parcels] {
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
      });
    }
    const int to = IndexOf(message.destination);
    return IsCut(IndexOf(message.source), to) ? nullptr : &routers_[to];
  }

  StepHost HostAt(int from) {
    const auto redial = [this, from](const StepPeer& peer, const auto& done) {
      scheduler_.Post([this, from, to = IndexOf(peer.endpoint), done] {
        if (IsCut(from, to)) return done(Unavailable("it does not answer"));
        routers_[from].AddRoute(routers_[to].host(), &network_);
        routers_[to].AddRoute(routers_[from].host(), &network_);
        done(absl::OkStatus());
      });
    };
    return {routers_[from], scheduler_, timer_, redial};
  }

  Timer timer_;
  Allocator client_memory_;
  Scheduler scheduler_{{}};
  std::vector<Router> routers_;
  std::vector<StepPeer> peers_;
  Mutex mutex_;
  std::set<std::pair<int, int>> cut_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> keeps_sent_ = false;
  ShufflingTransport network_;
  std::vector<std::unique_ptr<Admission>> admissions_;
  std::vector<std::unique_ptr<StepServer>> servers_;
  StepRoute route_;
  std::optional<StepClient> client_;
};

pb::GraphDef GraphOf(const std::string& text) {
  pb::GraphDef graph;
  graph.ParseFromString(GraphBytes(text));
  return graph;
}

TEST(StepServerTest, OverlappingStepsGiveTheResultOrTheirOwnError) {
  int faults = 0;
  for (unsigned seed = 300; seed < 312; ++seed) {
    SCOPED_TRACE(seed);
    const int tasks = seed % 3 == 0 ? 3 : 7;
    const RandomGraph drawn(seed, tasks);
    PlanOnDevices plan(drawn, tasks, /*memory_limit=*/seed % 2 << 20);
    StepRig rig(plan, /*fan_out=*/seed % 3);
    const std::vector<float> expected = PlanOnDevices::Expected(drawn, 1);
    std::vector<std::future<StepRig::Result>> steps;
    for (int fault = 0; fault < 12; ++fault)
      steps.push_back(rig.Start(PlanOnDevices::Feeds(1, fault / 2)));
    for (int fault = 0; fault < 12; ++fault) {
      const StepRig::Result result = steps[fault].get();
      if (result.ok() || fault < 2) {
        EXPECT_EQ(result.value(), expected);
      } else {
        EXPECT_TRUE(FailsWith(result, absl::StatusCode::kDataLoss,
                              absl::StrCat("injected fault ", fault / 2)));
        ++faults;
      }
    }
  }
  EXPECT_GT(faults, 5);
}

TEST(StepServerTest, ALinkCutAtAnyMomentFailsOrGivesTheResultAndThenHeals) {
  for (unsigned seed = 400; seed < 409; ++seed) {
    SCOPED_TRACE(seed);
    const int tasks = 3 + static_cast<int>(seed % 3);
    const RandomGraph drawn(seed, tasks);
    PlanOnDevices plan(drawn, tasks, /*memory_limit=*/seed % 2 << 20);
    StepRig rig(plan, /*fan_out=*/seed % 3);
    const std::vector<float> expected = PlanOnDevices::Expected(drawn, 1);
    std::mt19937 random(seed);
    for (int round = 0; round < 6; ++round) {
      const int a = static_cast<int>(random() % rig.client());
      const int b = a + 1 + static_cast<int>(random() % (rig.client() - a));
      auto during = rig.Start(PlanOnDevices::Feeds(1));
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 500));
      rig.Cut(a, b);
      for (const StepRig::Result& result :
           {during.get(), rig.Start(PlanOnDevices::Feeds(1)).get()}) {
        if (result.ok()) {
          EXPECT_EQ(*result, expected);
        } else {
          EXPECT_TRUE(
              FailsWith(result, absl::StatusCode::kUnavailable, "/task:"));
        }
      }
      rig.SetCut(a, b, false);
      ASSERT_EQ(rig.Start(PlanOnDevices::Feeds(1)).get().value(), expected);
    }
  }
}

constexpr char kRelay[] = R"(
    x = Placeholder() dtype=float32
    early = Neg(x) @/task:0
    y = AddV2(early, x) @/task:1
    z = Neg(y) @/task:0)";

TEST(StepServerTest, TheFirstStepAfterAnUnnoticedCutSucceeds) {
  PlanOnDevices plan(GraphOf(kRelay), {"x"}, {"z"}, 2);
  StepRig rig(plan);
  rig.Cut(0, 1);
  rig.SetCut(0, 1, false);
  EXPECT_OK(rig.Start({Tensor::Scalar(1.0F)}).get());
}

constexpr char kApart[] = R"(
    x = Placeholder() dtype=float32
    a = Neg(x) @/task:0
    b = Neg(x) @/task:1
    c = Neg(x) @/task:2)";

TEST(StepServerTest, ACutInTheTreeFailsItsStepAndIsMended) {
  PlanOnDevices plan(GraphOf(kApart), {"x"}, {"a", "b", "c"}, 3);
  StepRig rig(plan, /*fan_out=*/1);
  rig.SetCut(1, 2, true);
  auto step = rig.Start({Tensor::Scalar(1.0F)});
  EXPECT_EQ(step.wait_for(std::chrono::milliseconds(20)),
            std::future_status::timeout);
  rig.Cut(1, 2);
  EXPECT_TRUE(FailsWith(step.get(), absl::StatusCode::kUnavailable, "/task:"));
  rig.SetCut(1, 2, false);
  EXPECT_OK(rig.Start({Tensor::Scalar(1.0F)}).get());

  rig.Cut(0, 1);
  rig.SetCut(0, 1, false);
  EXPECT_THAT(rig.Start({Tensor::Scalar(2.0F)}).get().value(),
              testing::ElementsAre(-2, -2, -2));
}

TEST(StepServerTest, DataForAStepThatNeverStartsGoesWithItsClient) {
  PlanOnDevices plan(GraphOf(kRelay), {"x"}, {"z"}, 2);
  StepRig rig(plan);
  rig.SetCut(1, rig.client(), true);
  auto step = rig.Start({Tensor::Scalar(1.0F)});
  ASSERT_TRUE(Eventually([&] {
    return rig.server(0).DescribeWaits().size() == 1 && plan.bytes_in_use() > 0;
  }));
  EXPECT_THAT(rig.server(0).DescribeWaits()[0], testing::HasSubstr("/task:1"));
  rig.Cut(1, rig.client());
  EXPECT_TRUE(FailsWith(step.get(), absl::StatusCode::kUnavailable));
  EXPECT_TRUE(Eventually([&] { return plan.bytes_in_use() == 0; }));
}

TEST(StepServerTest, AWorkerAsksAboutAStepWhoseAbortWasLost) {
  PlanOnDevices plan(GraphOf(kRelay), {"x"}, {"z"}, 2);
  StepRig rig(plan);
  rig.SetCut(1, rig.client(), true);
  const auto soon = Clock::now() + std::chrono::milliseconds(50);
  EXPECT_TRUE(
      FailsWith(rig.Start({Tensor::Scalar(1.0F)}, {.deadline = soon}).get(),
                absl::StatusCode::kDeadlineExceeded));
  EXPECT_GT(plan.bytes_in_use(), 0);
  rig.SetCut(1, rig.client(), false);
  EXPECT_TRUE(Eventually([&] { return plan.bytes_in_use() == 0; }));
}

TEST(StepServerTest, AStepWaitsForTheMemoryThatAnEarlierOneStillSends) {
  constexpr int kSize = 1 << 16;
  PlanOnDevices plan(GraphOf(R"(
      size = Placeholder() dtype=int32
      x = Placeholder() dtype=float32
      y = Fill(size, x) @/task:0)"),
                     {"size", "x"}, {"y"}, 1,
                     /*memory_limit=*/kSize * sizeof(float) * 5 / 2);
  StepRig rig(plan);
  rig.KeepSentTensors();
  for (int step = 0; step < 3; ++step) {
    const StepRig::Result result =
        rig.Start({Tensor::Vector<int32_t>({kSize}), Tensor::Scalar(2.0F)})
            .get();
    ASSERT_OK(result);
    EXPECT_EQ(*result, std::vector<float>(kSize, 2));
  }
}

TEST(StepServerTest, ARemovedPlanEndsItsStepsAndRefusesMore) {
  PlanOnDevices plan(GraphOf(kRelay), {"x"}, {"z"}, 2);
  StepRig rig(plan);
  rig.SetCut(0, 1, true);
  auto parked = rig.Start({Tensor::Scalar(1.0F)});
  ASSERT_TRUE(
      Eventually([&] { return !rig.server(1).DescribeWaits().empty(); }));
  rig.server(1).RemovePlan(0);
  EXPECT_TRUE(FailsWith(parked.get(), absl::StatusCode::kAborted, "released"));
  EXPECT_TRUE(FailsWith(rig.Start({Tensor::Scalar(1.0F)}).get(),
                        absl::StatusCode::kAborted, "no longer holds"));
}

}  // namespace
}  // namespace troupe
