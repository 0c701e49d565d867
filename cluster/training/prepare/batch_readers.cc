#include "cluster/training/prepare/batch_readers.h"

#include "absl/strings/str_cat.h"
#include "cluster/training/prepare/node_def.h"
#include "runtime/data/batch/reading_plan.h"

namespace troupe {
namespace {

ReadingPlan PlanReading(const std::vector<InputData>& data,
                        const BatchChoice& choice) {
  pb::RowOrder order;
  order.set_batch_size(choice.batch_size);
  order.set_steps_an_epoch(choice.steps_an_epoch);
  order.set_shuffle(choice.shuffle);
  order.set_seed(choice.seed);
  return ReadingPlan::For(data, std::move(order));
}

}  // namespace

std::vector<std::string> AddBatchReaders(
    pb::GraphDef& graph, const std::string& scope,
    const std::vector<SignatureTensor>& inputs,
    const std::vector<InputData>& data, const BatchChoice& choice) {
  const ReadingPlan plan = PlanReading(data, choice);
  std::vector<std::string> sources;
  sources.reserve(plan.sources.size());
  for (const pb::Source& source : plan.sources)
    sources.push_back(AddNodeDef(
        graph, absl::StrCat(scope, "_source_", sources.size()), "Const", {},
        {{"dtype", AttrValue::Type(DType::kString)},
         {"value",
          AttrValue::OfTensor(Tensor::Scalar(source.SerializeAsString()))}}));
  std::vector<std::string> targets;
  for (size_t i = 0; i < data.size(); ++i) {
    const std::string name = absl::StrCat(scope, "_input_", i);
    Shape shape = data[i].row_shape;
    shape.insert(shape.begin(), choice.rows);
    const std::string batch =
        AddNodeDef(graph, name, "_ReadBatch",
                   {choice.step, sources[plan.places[i].source]},
                   {{"dtype", AttrValue::Type(inputs[i].dtype)},
                    {"shape", AttrValue::Shape(PartialShape(shape))},
                    {"field", AttrValue::Int(plan.places[i].field)},
                    {"division", AttrValue::String(choice.division)}});
    targets.push_back(AddNodeDef(graph, name + "/supply", "_Supply",
                                 {inputs[i].tensor, batch},
                                 {{"T", AttrValue::Type(inputs[i].dtype)}}));
  }
  return targets;
}

std::vector<int64_t> BlocksOfOrder(const std::vector<InputData>& data,
                                   const BatchChoice& choice) {
  const pb::RowOrder order = PlanReading(data, choice).sources[0].order();
  if (order.piece_rows() == 0) return {};
  return {order.piece_rows(), order.stretch_pieces(), order.lanes(),
          order.ways()};
}

}  // namespace troupe
