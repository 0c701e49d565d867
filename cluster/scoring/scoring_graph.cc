#include "cluster/scoring/scoring_graph.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "cluster/scoring/kept_columns.h"
#include "cluster/scoring/result_file.h"
#include "cluster/scoring/scoring_signature.h"
#include "cluster/state/load_model.h"
#include "cluster/training/prepare/batch_readers.h"
#include "cluster/training/prepare/job_graph.h"
#include "cluster/training/prepare/job_size.h"
#include "cluster/training/prepare/node_def.h"
#include "partition/distribute/shard/effects.h"
#include "partition/make_plan.h"
#include "partition/rewrite/node_builder.h"
#include "partition/state/list_state.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/graph/codec/tensor_proto.h"

namespace troupe {
namespace {

// By default a batch has about this many numbers, within these rows.
constexpr int64_t kNumbersInBatch = 16'384;
constexpr int64_t kFewestDefaultRows = 32;
constexpr int64_t kMostDefaultRows = 1024;

int64_t FirstDimOf(const PartialShape& shape) {
  return shape.rank() > 0 ? shape.dims()[0] : PartialShape::kUnknownDim;
}

bool IsFromArrays(const InputData& data) {
  return !data.source->has_images() &&
         data.source->file(0).format() == pb::SourceFile::ARRAY;
}

// Fills in a ScoringGraph that has its model.
class ScoringBuilder {
 public:
  ScoringBuilder(const pb::Job& job, const SessionGraph& local,
                 Indexing indexing, ScoringGraph& graph)
      : job_(job), local_(local), graph_(graph), indexing_(indexing) {
    if (indexing_.catalog == nullptr) indexing_.catalog = &own_catalog_;
  }

  absl::Status Run() {
    for (int i = 0; i < job_.init_size(); ++i)
      TROUPE_RETURN_IF_ERROR(BlameField(
          absl::StrCat("init[", i, "]"),
          local_.Extract(ToProto({.target = {job_.init(i)}})).status()));
    graph_.step = job_.predict();
    TROUPE_ASSIGN_OR_RETURN(
        graph_.signature, ScoringSignature(graph_.step, graph_.model, local_));
    TROUPE_RETURN_IF_ERROR(FindData());
    TROUPE_RETURN_IF_ERROR(ChooseBatchSize());
    TROUPE_RETURN_IF_ERROR(BlameField("predict", AddOutputs()));
    TROUPE_RETURN_IF_ERROR(BlameField("predict", FindEffects()));
    graph_.size.steps = graph_.batching.count();
    return BlameField("predict.out", CheckOut());
  }

 private:
  absl::Status CheckRows(const pb::Job::Input& input, int64_t rows) {
    if (graph_.data.empty()) graph_.batching.rows = rows;
    if (rows == graph_.batching.rows) return absl::OkStatus();
    return InvalidArgument(PathOfInput(input), " has ", rows, " rows, but ",
                           PathOfInput(graph_.step.input(0)), " has ",
                           graph_.batching.rows);
  }

  // The field of the job's from which the step's input comes.
  std::string FieldOf(const pb::Job::Input& input) const {
    const auto& given = job_.predict().input();
    auto found = std::ranges::find(given, input.name(), &pb::Job::Input::name);
    if (found == given.end())
      found = std::ranges::find(given, "", &pb::Job::Input::name);
    return FieldOfInput("predict", static_cast<int>(found - given.begin()),
                        input);
  }

  absl::Status FindData() {
    pb::Job::Step& step = graph_.step;
    for (int i = 0; i < step.input_size(); ++i) {
      const SignatureTensor& tensor = graph_.signature.inputs[i];
      absl::StatusOr<InputData> data = FindInputData(
          step.input(i), tensor.dtype, tensor.shape, {.indexing = indexing_});
      TROUPE_RETURN_IF_ERROR(BlameField(
          FieldOf(step.input(i)),
          data.ok() ? CheckRows(step.input(i), data->rows) : data.status()));
      graph_.warnings.insert(data->warnings.begin(), data->warnings.end());
      graph_.data.push_back(*std::move(data));
    }
    for (int i = 0; i < step.keep_size(); ++i) {
      pb::Job::Input& keep = *step.mutable_keep(i);
      absl::StatusOr<KeptColumn> kept =
          FindKeptColumn(keep, step.input(0), {.indexing = indexing_});
      TROUPE_RETURN_IF_ERROR(BlameField(
          absl::StrCat("predict.keep[", i, "]"),
          kept.ok() ? CheckRows(keep, kept->data.rows) : kept.status()));
      graph_.columns.push_back(std::move(kept->column));
      graph_.kept.push_back(std::move(kept->data));
    }
    return absl::OkStatus();
  }

  // What a text or an image costs cannot be told from its shape.
  int64_t DefaultBatchSize() const {
    int64_t numbers = 0;
    for (size_t i = 0; i < graph_.data.size(); ++i) {
      numbers += graph_.signature.inputs[i].dtype == DType::kString
                     ? kNumbersInBatch
                     : std::min(NumElements(graph_.data[i].row_shape),
                                kNumbersInBatch);
    }
    return std::clamp(kNumbersInBatch / std::max<int64_t>(numbers, 1),
                      kFewestDefaultRows, kMostDefaultRows);
  }

  absl::Status ChooseBatchSize() {
    int64_t& size = graph_.batching.size;
    size = job_.batch_size() > 0 ? job_.batch_size() : DefaultBatchSize();
    const SignatureTensor* fixed = nullptr;
    for (const SignatureTensor& input : graph_.signature.inputs) {
      const int64_t rows = FirstDimOf(input.shape);
      if (rows < 0) continue;
      if (rows == 0 || (fixed != nullptr && rows != size))
        return BlameField(
            "predict",
            InvalidArgument("'", input.key, "' has the shape ", input.shape,
                            ", so it cannot take a batch of the same rows as "
                            "the other inputs"));
      fixed = &input;
      size = rows;
    }
    graph_.takes_whole_batches = fixed != nullptr;
    if (job_.batch_size() > 0 && job_.batch_size() != size)
      graph_.warnings.insert(
          absl::StrCat("'", fixed->key, "' takes exactly ", size,
                       " rows, so that is the size of a batch, and not ",
                       job_.batch_size()));
    if (fixed == nullptr)
      size = std::min(size, std::max<int64_t>(graph_.batching.rows, 1));
    return absl::OkStatus();
  }

  // A first dimension that does not grow with the batch may equal its size by
  // chance, which no run would show.
  absl::Status CheckHasRows(const std::string& name,
                            const PartialShape& shape) const {
    const int64_t rows = FirstDimOf(shape);
    if (shape.rank() != 0 &&
        (rows < 0 || (rows == graph_.batching.size &&
                      (rows == 1 || graph_.takes_whole_batches))))
      return absl::OkStatus();
    return InvalidArgument("the output '", name, "' has the shape ", shape,
                           ", and so not one row for each row of the input; "
                           "fetch only the outputs that have");
  }

  // Plans the step with its batch fed, which also shows what cannot be run.
  absl::Status AddOutputs() {
    const std::vector<SignatureTensor>& outputs = graph_.signature.outputs;
    if (outputs.empty()) return InvalidArgument("the signature has no outputs");
    TROUPE_ASSIGN_OR_RETURN(
        const pb::Plan plan,
        MakePlan(local_, ToProto(OptionsOf(graph_.signature)),
                 {.kernels = &CpuKernels(), .optimize = false}));
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const pb::PlanInterface::Fetch& fetch = plan.interface().fetch(i);
      TROUPE_ASSIGN_OR_RETURN(PartialShape shape, DecodeShape(fetch.shape()));
      shape = shape.Merge(outputs[i].shape).value_or(shape);
      TROUPE_RETURN_IF_ERROR(CheckHasRows(outputs[i].key, shape));
      Shape row = shape.dims();
      if (!row.empty()) row.erase(row.begin());
      graph_.columns.push_back({outputs[i].key, DecodeType(fetch.dtype()),
                                NumElements(row) < 0 ? Shape() : row});
    }
    return absl::OkStatus();
  }

  void NoteEffectsIn(const Graph& graph) {
    for (const auto& node : graph.nodes()) {
      graph_.draws_random |= IsStatefulRandom(*node);
      if (ChangesResource(*node) && !node->traits().transient &&
          node->traits().calls == Calls::kNothing)
        graph_.state_changer = node->Describe();
    }
  }

  absl::Status FindEffects() {
    TROUPE_ASSIGN_OR_RETURN(
        CallableGraph callable,
        local_.Extract(ToProto(OptionsOf(graph_.signature))));
    NestedFunctions functions;
    TROUPE_RETURN_IF_ERROR(PruneToRun(callable, functions));
    NoteEffectsIn(callable.graph);
    for (const auto& [name, body] : functions.bodies())
      NoteEffectsIn(body.graph);
    return absl::OkStatus();
  }

  absl::Status CheckOut() const {
    const std::string& out = graph_.step.out();
    TROUPE_RETURN_IF_ERROR(CheckResultFormat(out, graph_.columns));
    TROUPE_ASSIGN_OR_RETURN(const FileKind kind,
                            FileSystem::Local().KindOf(out));
    if (kind == FileKind::kAbsent) return absl::OkStatus();
    if (kind != FileKind::kFile)
      return InvalidArgument(out, " is there, and is not a regular file");
    for (const auto* sources : {&graph_.data, &graph_.kept}) {
      for (const InputData& data : *sources) {
        std::error_code ignored;  // Reading the file will report it.
        for (const std::string& file : FilesOf(data)) {
          if (std::filesystem::equivalent(file, out, ignored))
            return InvalidArgument(out,
                                   " is among the job's inputs; choose a name "
                                   "that none of them has or matches");
        }
      }
    }
    return absl::OkStatus();
  }

  const pb::Job& job_;
  const SessionGraph& local_;
  ScoringGraph& graph_;
  DataCatalog own_catalog_;
  Indexing indexing_;
};

}  // namespace

absl::StatusOr<ScoringGraph> ScoringGraph::Build(const pb::Job& job,
                                                 Indexing indexing) {
  ScoringGraph graph;
  TROUPE_ASSIGN_OR_RETURN(graph.model, ReadJobModel(job));
  TROUPE_ASSIGN_OR_RETURN(graph.size, SizeOfJob(job, graph.model));
  graph.workers_each = ReplicationOf(job, graph.size).devices_each;
  TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                          DevicesOf(graph.size));
  std::vector<DeviceInfo> devices;
  devices.reserve(names.size());
  for (const std::string& name : names) devices.push_back({name});
  SessionGraph local(BuiltinOps(),
                     DeviceSet(std::move(devices), graph.workers_each),
                     /*allow_soft_placement=*/true);
  TROUPE_RETURN_IF_ERROR(
      BlameField("model", local.Extend(graph.model.meta_graph.graph_def())));
  TROUPE_RETURN_IF_ERROR(ScoringBuilder(job, local, indexing, graph).Run());
  return graph;
}

CallableOptions ScoringGraph::AddStep(const std::string& scope, int64_t rows,
                                      int reader,
                                      pb::GraphDef& additions) const {
  const auto placeholder = [&](const std::string& name, DType dtype) {
    return AddNodeDef(additions, name, "Placeholder", {},
                      {{"dtype", AttrValue::Type(dtype)}});
  };
  CallableOptions callable = {
      .feed = {placeholder(scope + "/batch", DType::kInt64)}};

  // The readers stand in for these, and not for the model's own inputs, so that
  // a batch can be padded or fetched.
  std::vector<InputData> sources = kept;
  sources.insert(sources.end(), data.begin(), data.end());
  std::vector<std::string> batches;
  // By whether they are arrays.
  std::map<bool,
           std::pair<std::vector<SignatureTensor>, std::vector<InputData>>>
      reads;
  for (size_t i = 0; i < sources.size(); ++i) {
    const DType dtype = i < kept.size()
                            ? columns[i].dtype
                            : signature.inputs[i - kept.size()].dtype;
    const std::string name = absl::StrCat(scope, "/source_", i);
    auto& [tensors, rows_of] = reads[IsFromArrays(sources[i])];
    tensors.push_back({.tensor = placeholder(name, dtype), .dtype = dtype});
    rows_of.push_back(sources[i]);
    batches.push_back(AddNodeDef(additions, name + "/batch", "Identity", {name},
                                 {{"T", AttrValue::Type(dtype)}}));
  }
  for (const auto& [are_arrays, read] : reads) {
    // Nodes share a reader if they have the same order, of which the seed is a
    // part even where it shuffles nothing. An array may be held in memory, and
    // gains nothing from a second reader.
    const std::vector<std::string> targets =
        AddBatchReaders(additions, scope + (are_arrays ? "/arrays" : "/files"),
                        read.first, read.second,
                        {.step = callable.feed[0],
                         .rows = rows,
                         .batch_size = batching.size,
                         .steps_an_epoch = batching.count(),
                         .seed = are_arrays ? 0 : reader,
                         .division = kDivideNothing});
    callable.target.insert(callable.target.end(), targets.begin(),
                           targets.end());
  }
  callable.fetch.assign(batches.begin(), batches.begin() + std::ssize(kept));
  for (const SignatureTensor& output : signature.outputs)
    callable.fetch.push_back(output.tensor);

  // Copies of the last row are valid input, which zeros need not be.
  std::string padding;
  if (takes_whole_batches && rows < batching.size) {
    std::vector<int64_t> indexes(batching.size);
    for (int64_t i = 0; i < batching.size; ++i)
      indexes[i] = std::min(i, rows - 1);
    padding = AddNodeDef(additions, scope + "/padding", "Const", {},
                         ConstAttributes(Tensor::Vector(indexes)).entries());
  }
  for (size_t i = 0; i < data.size(); ++i) {
    const SignatureTensor& input = signature.inputs[i];
    const AttrValue type = AttrValue::Type(input.dtype);
    std::string batch = batches[kept.size() + i];
    if (!padding.empty())
      batch = AddNodeDef(
          additions, batch + "/padded", "Gather", {batch, padding},
          {{"Tparams", type}, {"Tindices", AttrValue::Type(DType::kInt64)}});
    callable.target.push_back(AddNodeDef(additions, batch + "/supply",
                                         "_Supply", {input.tensor, batch},
                                         {{"T", type}}));
    std::ranges::replace(callable.fetch, input.tensor, batch);
  }
  return callable;
}

}  // namespace troupe
