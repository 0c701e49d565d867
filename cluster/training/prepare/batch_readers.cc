#include "cluster/training/prepare/batch_readers.h"

#include "absl/strings/str_cat.h"
#include "cluster/training/prepare/node_def.h"

namespace troupe {

std::vector<std::string> AddBatchReaders(
    pb::GraphDef& graph, const std::string& scope,
    const std::vector<SignatureTensor>& inputs,
    const std::vector<InputData>& data, const BatchChoice& choice) {
  std::vector<std::string> targets;
  for (size_t i = 0; i < data.size(); ++i) {
    const std::string name = absl::StrCat(scope, "_input_", i);
    Shape shape = data[i].row_shape;
    shape.insert(shape.begin(), choice.rows);
    const std::string batch =
        AddNodeDef(graph, name, "_ReadBatch", {choice.step},
                   {{"dtype", AttrValue::Type(inputs[i].dtype)},
                    {"shape", AttrValue::Shape(PartialShape(shape))},
                    {"files", AttrValue::Strings(data[i].files)},
                    {"arrays", AttrValue::Strings(data[i].arrays)},
                    {"batch_size", AttrValue::Int(choice.batch_size)},
                    {"steps_an_epoch", AttrValue::Int(choice.steps_an_epoch)},
                    {"shuffle", AttrValue::Bool(choice.shuffle)},
                    {"seed", AttrValue::Int(choice.seed)},
                    {"division", AttrValue::String(choice.division)}});
    targets.push_back(AddNodeDef(graph, name + "/supply", "_Supply",
                                 {inputs[i].tensor, batch},
                                 {{"T", AttrValue::Type(inputs[i].dtype)}}));
  }
  return targets;
}

}  // namespace troupe
