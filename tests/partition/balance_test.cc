#include "partition/distribute/stage/balance.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <limits>
#include <random>

namespace troupe {
namespace {

constexpr double kNoWay = std::numeric_limits<double>::infinity();

// The time of a stage of the layers from `begin` to before `end`.
double StageTime(const std::vector<Layer>& layers, size_t begin, size_t end,
                 double memory) {
  double time = (begin > 0 ? layers[begin].cut_time : 0) +
                (end < layers.size() ? layers[end].cut_time : 0);
  double bytes = 0;
  for (size_t layer = begin; layer < end; ++layer) {
    time += layers[layer].time;
    bytes += layers[layer].whole.state;
  }
  return bytes <= memory ? time : kNoWay;
}

// The least time of the slowest stage, over all ways to cut.
double BestByTrial(const std::vector<Layer>& layers, size_t begin, int stages,
                   double memory) {
  if (stages == 1) return StageTime(layers, begin, layers.size(), memory);
  double best = kNoWay;
  for (size_t end = begin + 1; end < layers.size(); ++end)
    best =
        std::min(best, std::max(StageTime(layers, begin, end, memory),
                                BestByTrial(layers, end, stages - 1, memory)));
  return best;
}

TEST(Balance, FindsTheBestCutsThatFit) {
  std::mt19937 random(1);
  const auto draw = [&](int most) {
    return static_cast<double>(1 + random() % most);
  };
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const int stages = static_cast<int>(draw(4));
    const double memory = 10 + draw(30);
    Layers model;
    model.layers.resize(4 + random() % 6);
    for (Layer& layer : model.layers)
      layer = {.time = draw(20), .whole = {draw(10)}, .cut_time = draw(5)};
    const double best = BestByTrial(model.layers, 0, stages, memory);
    const std::optional<Stages> found =
        Balance(model, std::vector(stages, memory));
    ASSERT_EQ(found.has_value(), best != kNoWay);
    if (!found) {
      ++refused;
      const int least = LeastStages(model, memory, 100).value();
      EXPECT_NE(BestByTrial(model.layers, 0, least, memory), kNoWay);
      EXPECT_EQ(BestByTrial(model.layers, 0, least - 1, memory), kNoWay);
      continue;
    }
    double slowest = 0;
    for (int stage = 0; stage < stages; ++stage) {
      const auto [first, end] = std::equal_range(found->stage_of.begin(),
                                                 found->stage_of.end(), stage);
      slowest = std::max(
          slowest, StageTime(model.layers, first - found->stage_of.begin(),
                             end - found->stage_of.begin(), memory));
    }
    EXPECT_EQ(slowest, best);
  }
  EXPECT_GT(refused, 20);
}

TEST(Balance, DividesOnlyWhatFitsNoDevice) {
  const Layers model = {{{.time = 1, .divisible = {250}},
                         {.time = 1, .divisible = {25}},
                         {.time = 1, .divisible = {45}}}};
  EXPECT_THAT(Balance(model, std::vector(4, 100.0)).value().is_divided,
              testing::ElementsAre(true, false, true));
  EXPECT_THAT(Balance(model, std::vector(5, 100.0)).value().is_divided,
              testing::ElementsAre(true, false, false));
  EXPECT_EQ(LeastStages(model, 100, 10), 4);
}

TEST(Balance, SharesOutManyLayersEvenly) {
  const Layers model = {std::vector<Layer>(30000, {.time = 1})};
  const Stages stages = Balance(model, std::vector(3, 1.0)).value();
  for (int stage = 0; stage < 3; ++stage)
    EXPECT_NEAR(std::ranges::count(stages.stage_of, stage), 10000, 100);
}

}  // namespace

}  // namespace troupe
