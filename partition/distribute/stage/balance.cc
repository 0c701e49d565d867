#include "partition/distribute/stage/balance.h"

#include <algorithm>
#include <compare>
#include <limits>
#include <set>
#include <utility>

namespace troupe {
namespace {

// The search takes time by the square of this.
constexpr int kCutsConsidered = 512;

// What some layers on one device need.
struct Load {
  void Add(const Load& other) {
    lasting += other.lasting;
    peak = std::max(peak, other.peak);
    time += other.time;
  }
  bool is_idle() const { return time == 0 && lasting == 0; }

  double lasting = 0;
  double peak = 0;
  double time = 0;
};

// Less is better, and earlier fields matter more.
struct Score {
  auto operator<=>(const Score&) const = default;

  double idleness = std::numeric_limits<double>::infinity();
  double slowest = 0;
  double cut_time = 0;
};

class Balancer {
 public:
  Balancer(const Layers& model, std::vector<double> memory, bool with_steps)
      : layers_(model.layers),
        memory_(std::move(memory)),
        with_steps_(with_steps),
        stages_(static_cast<int>(memory_.size())),
        size_(static_cast<int>(layers_.size())),
        bases_(stages_),
        is_divided_(size_) {
    for (int stage = 0;
         stage < std::min<int64_t>(stages_, std::ssize(model.of_devices));
         ++stage)
      bases_[stage] = WholeLoad(model.of_devices[stage]);
    for (const Layer& layer : layers_) loads_.push_back(WholeLoad(layer));
  }

  // Call it once, and first.
  bool Fits() {
    while (DivideLargest()) {
    }
    int next = 0;
    for (int stage = 0; stage < stages_; ++stage) {
      Load load = bases_[stage];
      if (!HasRoom(stage, load)) return false;
      for (; next < size_; ++next) {
        load.Add(loads_[next]);
        if (!HasRoom(stage, load)) break;
      }
      cuts_.insert(next);
    }
    return next == size_;
  }

  Stages Cut() {
    ChooseCuts();
    const std::vector<int> cuts(cuts_.begin(), cuts_.end());
    std::vector<Load> pieces(cuts.size());  // Each ends at its cut.
    for (size_t piece = 1; piece < cuts.size(); ++piece) {
      for (int layer = cuts[piece - 1]; layer < cuts[piece]; ++layer)
        pieces[piece].Add(loads_[layer]);
    }
    // For the stages so far, by the cut at which they end.
    std::vector<Score> best(cuts.size());
    best[0] = {0};
    std::vector<std::vector<size_t>> starts(stages_,
                                            std::vector<size_t>(cuts.size()));
    for (int stage = 0; stage < stages_; ++stage) {
      for (size_t end = cuts.size(); end-- > 0;) {
        Score found;
        Load load = bases_[stage];
        for (size_t start = end + 1; start-- > 0 && HasRoom(stage, load);
             load.Add(pieces[start])) {
          if (found.idleness == 0 && load.time > found.slowest) break;
          const Score score =
              Extended(best[start], stage, load, cuts[start], cuts[end]);
          if (!(score < found)) continue;
          found = score;
          starts[stage][end] = start;
        }
        best[end] = found;
      }
    }
    Stages stages = {std::vector<int>(size_), is_divided_};
    for (size_t stage = stages_, end = cuts.size() - 1; stage-- > 0;
         end = starts[stage][end])
      std::fill(stages.stage_of.begin() + cuts[starts[stage][end]],
                stages.stage_of.begin() + cuts[end], stage);
    return stages;
  }

 private:
  Load LoadOf(const MemoryNeed& need) const {
    return with_steps_ ? Load{need.state + need.kept, need.peak}
                       : Load{need.state};
  }

  Load WholeLoad(const Layer& layer) const {
    const Load own = LoadOf(layer.whole);
    const Load divisible = LoadOf(layer.divisible);
    return {own.lasting + divisible.lasting - layer.state_elsewhere,
            own.peak + divisible.peak, layer.time};
  }

  bool HasRoom(int stage, const Load& load) const {
    return load.lasting + load.peak <= memory_[stage];
  }

  // Divides the largest of the layers that fit no device, if one of them can
  // be.
  bool DivideLargest() {
    const auto room = [&](int stage) {
      return memory_[stage] - bases_[stage].lasting;
    };
    int roomiest = 0;
    for (int stage = 1; stage < stages_; ++stage) {
      if (room(stage) > room(roomiest)) roomiest = stage;
    }
    int largest = -1;
    for (int layer = 0; layer < size_ && stages_ > 1; ++layer) {
      Load load = bases_[roomiest];
      load.Add(loads_[layer]);
      if (!HasRoom(roomiest, load) && !is_divided_[layer] &&
          layers_[layer].divisible.state > 0 &&
          (largest < 0 || loads_[layer].lasting > loads_[largest].lasting))
        largest = layer;
    }
    if (largest < 0) return false;
    is_divided_[largest] = true;
    const Load divided = LoadOf(layers_[largest].divisible);
    const double time = layers_[largest].time / stages_;
    for (Load& base : bases_)
      base.Add({divided.lasting / stages_, divided.peak / stages_, time});
    loads_[largest] = LoadOf(layers_[largest].whole);
    return true;
  }

  // Adds to the cuts that are known to fit the cheapest in each of many
  // stretches of equal time.
  void ChooseCuts() {
    cuts_.insert({0, size_});
    const int wanted = std::max(kCutsConsidered, 2 * stages_);
    double total = 0;
    for (const Load& load : loads_) total += load.time;
    double time = 0;
    for (int layer = 1, cheapest = 1; layer < size_; ++layer) {
      if (layers_[layer].cut_time < layers_[cheapest].cut_time)
        cheapest = layer;
      time += loads_[layer].time;
      if (size_ > wanted && time <= total / wanted && layer + 1 < size_)
        continue;
      cuts_.insert(std::exchange(cheapest, layer + 1));
      time = 0;
    }
  }

  double CutTime(int cut) const {
    return cut > 0 && cut < size_ ? layers_[cut].cut_time : 0;
  }

  // `before`, with a stage of the layers from `begin` to before `end`. Idle
  // stages should be the last ones.
  Score Extended(const Score& before, int stage, const Load& load, int begin,
                 int end) const {
    const double cut_time = begin < end ? CutTime(begin) + CutTime(end) : 0;
    return {before.idleness + (load.is_idle() ? stages_ * stages_ - stage : 0),
            std::max(before.slowest, load.time + cut_time),
            before.cut_time + cut_time};
  }

  const std::vector<Layer>& layers_;
  const std::vector<double> memory_;
  const bool with_steps_;
  const int stages_;
  const int size_;
  std::vector<Load> bases_;  // By stage: what it has besides its layers.
  std::vector<Load> loads_;  // By layer.
  std::vector<bool> is_divided_;
  std::set<int> cuts_;  // Each is the layer that comes after it.
};

}  // namespace

std::optional<Stages> Balance(const Layers& model,
                              const std::vector<double>& memory) {
  for (const bool with_steps : {true, false}) {
    if (Balancer balancer(model, memory, with_steps); balancer.Fits())
      return balancer.Cut();
  }
  return std::nullopt;
}

std::optional<int> LeastStages(const Layers& model, double memory, int most) {
  for (const bool with_steps : {true, false}) {
    for (int stages = 1; stages <= most; ++stages) {
      if (Balancer(model, std::vector(stages, memory), with_steps).Fits())
        return stages;
    }
  }
  return std::nullopt;
}

}  // namespace troupe
