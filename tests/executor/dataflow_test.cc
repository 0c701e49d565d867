// The partitions of random programs, run on one thread in a random order.

#include "runtime/executor/dataflow.h"

#include <random>

#include "runtime/graph/plan_attrs.h"
#include "tests/executor/plan_on_devices.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

class DataflowRig final : public Outbox {
 public:
  DataflowRig(const RandomGraph& drawn, unsigned seed)
      : plan_(drawn, 3), random_(seed) {
    for (const auto& part : plan_.parts) {
      sources_.push_back(std::make_unique<FunctionSource>(*part->program));
      flows_.push_back(
          Dataflow::Bind(part->program->graph, "", *sources_.back(), this)
              .value());
    }
  }

  void Add(int peer, Parcel parcel) override {
    EXPECT_FALSE(parcel.tensor.IsOnDevice());
    unflushed_.emplace_back(peer, std::move(parcel));
  }
  absl::Status Flush() override {
    for (auto& sent : unflushed_) in_flight_.push_back(std::move(sent));
    unflushed_.clear();
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> Run(const std::vector<Tensor>& feeds) {
    const pb::PlanInterface& interface = plan_.plan.interface();
    for (int i = 0; i < interface.feed_size(); ++i) {
      for (const auto& to : interface.feed(i).destination())
        in_flight_.emplace_back(to.worker(), Parcel{to.edge(), 0, feeds[i]});
    }
    std::vector<Tensor> fetches(interface.fetch_size());
    const absl::Status status = DeliverAll(fetches);
    if (status.ok()) return PlanOnDevices::Values(fetches);
    for (const auto& flow : flows_) flow->Abandon();
    in_flight_.clear();
    unflushed_.clear();
    return status;
  }

  PlanOnDevices& plan() { return plan_; }

 private:
  absl::Status DeliverAll(std::vector<Tensor>& fetches) {
    for (const auto& flow : flows_) flow->Begin();
    for (const auto& flow : flows_) TROUPE_RETURN_IF_ERROR(flow->Advance());
    while (!in_flight_.empty()) {
      std::swap(in_flight_[random_() % in_flight_.size()], in_flight_.back());
      auto [peer, parcel] = std::move(in_flight_.back());
      in_flight_.pop_back();
      if (peer == kClientPeer) {
        fetches.at(parcel.edge) = std::move(parcel.tensor);
        continue;
      }
      TROUPE_RETURN_IF_ERROR(flows_[peer]->Receive(std::move(parcel)));
      TROUPE_RETURN_IF_ERROR(flows_[peer]->Advance());
    }
    for (const auto& flow : flows_) {
      EXPECT_TRUE(flow->finished());
      EXPECT_TRUE(flow->AwaitedTransfers().empty());
    }
    return absl::OkStatus();
  }

  PlanOnDevices plan_;
  std::mt19937 random_;
  std::vector<std::unique_ptr<FunctionSource>> sources_;
  std::vector<std::unique_ptr<Dataflow>> flows_;
  std::vector<std::pair<int, Parcel>> unflushed_;
  std::vector<std::pair<int, Parcel>> in_flight_;
};

TEST(DataflowTest, AnyOrderOfArrivalGivesTheOneDeviceResult) {
  for (unsigned seed = 100; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph drawn(seed, 3);
    DataflowRig rig(drawn, seed);
    for (const float x : {-1.5F, 0.25F}) {
      const std::vector<float> expected = PlanOnDevices::Expected(drawn, x);
      for (int order = 0; order < 3; ++order)
        EXPECT_EQ(rig.Run(PlanOnDevices::Feeds(x)).value(), expected);
    }
  }
}

TEST(DataflowTest, AnErrorAtAnyPointLeavesNothingBehind) {
  int faults = 0;
  for (unsigned seed = 200; seed < 210; ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph drawn(seed, 3);
    DataflowRig rig(drawn, seed);
    const std::vector<float> expected = PlanOnDevices::Expected(drawn, 1);
    // The bodies of functions keep their constants from their first call.
    ASSERT_OK(rig.Run(PlanOnDevices::Feeds(1)));
    const int64_t at_rest = rig.plan().bytes_in_use();
    for (int copy = 1; copy < 100; copy += 1 + copy / 4) {
      auto& parts = rig.plan().parts;
      OpaqueDevice& device = parts[copy % parts.size()]->device;
      device.FailCopy(copy);
      const auto result = rig.Run(PlanOnDevices::Feeds(1));
      device.FailCopy(0);
      if (!result.ok()) {
        EXPECT_TRUE(FailsWith(result, absl::StatusCode::kDataLoss, "/task:"));
        ++faults;
      }
      EXPECT_EQ(rig.plan().bytes_in_use(), at_rest);
      ASSERT_EQ(rig.Run(PlanOnDevices::Feeds(1)).value(), expected);
    }
  }
  EXPECT_GT(faults, 50);
}

TEST(DataflowTest, ATensorThatThePlanDoesNotExpectIsAnError) {
  const PlanOnDevices plan(RandomGraph(1, 1), 1);
  DataflowRig outbox(RandomGraph(1, 3), 1);
  FunctionSource source(*plan.parts[0]->program);
  const auto flow =
      Dataflow::Bind(source.program.graph, "", source, &outbox).value();
  flow->Begin();
  for (const Parcel& stray : {Parcel{1000, 0, Tensor::Scalar(1.0F)},
                              Parcel{0, 0, Tensor::Scalar(true)}})
    EXPECT_TRUE(FailsWith(flow->Receive(stray), absl::StatusCode::kInternal));
}

}  // namespace
}  // namespace troupe
