// Cuts a row of layers into stages. It knows nothing of graphs.
#ifndef TROUPE_PARTITION_DISTRIBUTE_STAGE_BALANCE_H_
#define TROUPE_PARTITION_DISTRIBUTE_STAGE_BALANCE_H_

#include <optional>
#include <vector>

namespace troupe {

// All in bytes.
struct MemoryNeed {
  double state = 0;  // Variables and large constants.
  double kept =
      0;  // What a step holds for long, such as activations for its gradients.
  double peak = 0;  // The most that one node needs while it runs.
};

// What goes with one position of the forward pass.
struct Layer {
  double time = 0;
  MemoryNeed whole;
  // What could be divided by rows among all the stages.
  MemoryNeed divisible;
  // What of that is not on the device anyway, while it is not so divided.
  double state_elsewhere = 0;
  // What a cut just before it adds to the time of the stage on each side.
  double cut_time = 0;
};

struct Layers {
  std::vector<Layer> layers;
  // What is on each device whatever the cuts. There may be fewer than stages.
  std::vector<Layer> of_devices;
};

struct Stages {
  // These are by layer.
  std::vector<int> stage_of;
  std::vector<bool> is_divided;
};

// There is a stage for each entry of `memory`, which is in bytes. As many as
// can be get some work, and the slowest is as quick as can be. A layer is
// divided only if it fits no device. If no cuts leave room for the steps, which
// is only an estimate, room for the state is enough. Nothing if there is not
// even that.
std::optional<Stages> Balance(const Layers& model,
                              const std::vector<double>& memory);

// The least number of devices of that memory which would do, up to `most`.
std::optional<int> LeastStages(const Layers& model, double memory, int most);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_STAGE_BALANCE_H_
