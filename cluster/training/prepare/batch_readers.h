// The nodes by which workers read a job's batches for themselves.
#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_BATCH_READERS_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_BATCH_READERS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cluster/training/prepare/job_data.h"
#include "proto/graph.pb.h"
#include "runtime/io/model/signature.h"

namespace troupe {

// Which rows a step reads.
struct BatchChoice {
  std::string step;  // An int64 scalar of the graph, which counts from 0.
  int64_t rows = 0;  // Fewer than `batch_size` for an epoch's last batch.
  int64_t batch_size = 0;
  int64_t steps_an_epoch = 0;
  bool shuffle = false;
  int64_t seed = 0;
  // How replicas share the rows: kDivideRows or one of its neighbours.
  const char* division = nullptr;
};

// Adds nodes, with names that start with `scope`, that read a batch of each of
// `data` and give it to the consumers of the same one of `inputs`. Returns the
// targets that a callable needs for that.
std::vector<std::string> AddBatchReaders(
    pb::GraphDef& graph, const std::string& scope,
    const std::vector<SignatureTensor>& inputs,
    const std::vector<InputData>& data, const BatchChoice& choice);

// What decides the order of `data` beside `choice` and its number of rows.
// Empty, unless it is shuffled by blocks.
std::vector<int64_t> BlocksOfOrder(const std::vector<InputData>& data,
                                   const BatchChoice& choice);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_BATCH_READERS_H_
