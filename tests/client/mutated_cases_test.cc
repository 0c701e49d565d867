// The recorded graphs with their feeds, attributes and wiring changed at
// random. A run may fail, but not crash or hang. TROUPE_FUZZ_SEED and
// TROUPE_FUZZ_ROUNDS make a longer search of it, best under the sanitizers.

#include <cstdlib>
#include <iostream>
#include <random>

#include "client/session.h"
#include "runtime/graph/tensor_proto.h"
#include "runtime/kernels/common/convert.h"
#include "tests/support/recorded_cases.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  int Draw(int count) { return static_cast<int>(random_() % count); }

  void Mutate(Tensor& tensor) {
    Shape shape = tensor.shape();
    const int change = Draw(6);
    if (change == 0)
      shape.insert(shape.begin() + Draw(tensor.rank() + 1), Draw(3));
    if (change == 1 && !shape.empty())
      shape.erase(shape.begin() + Draw(tensor.rank()));
    if (change == 2 && !shape.empty())
      shape[Draw(tensor.rank())] = Draw(2) * Draw(8);
    Tensor changed = Tensor::Allocate(tensor.dtype(), shape).value();
    SetZero(changed);
    CopyElements(tensor.dtype(), tensor.raw(), changed.raw(),
                 std::min(tensor.size(), changed.size()));
    for (int count = change < 3 || changed.size() == 0 ? 0 : 1 + Draw(2);
         count > 0; --count) {
      const int index = Draw(static_cast<int>(changed.size()));
      Tensor element =
          changed.Reshaped({changed.size()})->Rows(index, index + 1);
      if (tensor.dtype() == DType::kString) {
        std::string& text = *element.data<std::string>();
        text = text.substr(0, Draw(static_cast<int>(text.size()) + 1)) +
               static_cast<char>(Draw(256));
      } else {
        ConvertElements(IsInteger(tensor.dtype()) ? Tensor::Scalar(Integer())
                                                  : Tensor::Scalar(Real()),
                        element)
            .IgnoreError();
      }
    }
    tensor = changed;
  }

  void Mutate(pb::GraphDef& graph) {
    const int functions = graph.library().function_size();
    auto& nodes = functions > 0 && Draw(2) == 0
                      ? *graph.mutable_library()
                             ->mutable_function(Draw(functions))
                             ->mutable_node_def()
                      : *graph.mutable_node();
    if (nodes.empty()) return;
    pb::NodeDef& node =
        nodes[Draw(2) == 0 ? nodes.size() - 1 : Draw(nodes.size())];
    const pb::NodeDef& other = nodes[Draw(nodes.size())];
    if (Draw(4) == 0 && node.input_size() > 0 && other.input_size() > 0) {
      node.set_input(Draw(node.input_size()),
                     std::string(other.input(Draw(other.input_size()))));
      return;
    }
    std::map<std::string, pb::AttrValue*> sorted;
    for (auto& [name, value] : *node.mutable_attr()) {
      if (!value.has_type()) sorted[name] = &value;
    }
    if (!sorted.empty())
      Mutate(*std::next(sorted.begin(), Draw(static_cast<int>(sorted.size())))
                  ->second);
  }

 private:
  void Mutate(pb::AttrValue& value) {
    if (value.has_i()) value.set_i(Integer());
    if (value.has_f()) value.set_f(static_cast<float>(Real()));
    if (value.has_b()) value.set_b(!value.b());
    if (value.has_s())
      value.set_s(Choose<const char*>({"", "SAME", "VALID", "EXPLICIT", "NCHW",
                                       "NHWC", "NCDHW", "i,i->ii", "("}));
    if (value.has_shape())
      value.mutable_shape()->add_dim()->set_size(Integer());
    if (value.has_list() && (value.list().i().empty() || Draw(4) == 0)) {
      Draw(2) == 0 ? value.mutable_list()->Clear()
                   : value.mutable_list()->MergeFrom(
                         pb::AttrValue::ListValue(value.list()));
    } else if (value.has_list()) {
      value.mutable_list()->set_i(Draw(value.list().i_size()), Integer());
    }
    absl::StatusOr<Tensor> tensor =
        value.has_tensor() ? DecodeTensor(value.tensor()) : NotFound("");
    if (!tensor.ok()) return;
    Mutate(*tensor);
    value.clear_tensor();
    EncodeTensor(*tensor, *value.mutable_tensor()).IgnoreError();
  }

  template <typename T>
  T Choose(std::initializer_list<T> values) {
    return values.begin()[Draw(static_cast<int>(values.size()))];
  }

  int64_t Integer() {
    if (Draw(2) == 0) return Draw(12) - 4;
    return Choose<int64_t>({255, 70'000, INT32_MAX, INT32_MIN, int64_t{1} << 32,
                            int64_t{1} << 62, INT64_MAX, INT64_MIN});
  }

  double Real() {
    return Choose<double>(
        {0, -1, 1e-30, 3e9, -1e30, 1e30, INFINITY, -INFINITY, NAN});
  }

  std::mt19937 random_;
};

int SettingOr(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

void RunMutated(const Cluster& cluster, const pb::RecordedCases::Case& recorded,
                bool change_graph, Mutator& mutator) {
  pb::GraphDef graph = recorded.graph();
  if (change_graph) mutator.Mutate(graph);
  const auto session =
      Session::Create(graph.SerializeAsString(), {.on = cluster});
  for (int pass = 0; session.ok() && pass < (change_graph ? 1 : 8); ++pass) {
    for (const pb::RecordedCases::Step& step : recorded.step()) {
      NamedTensors feeds = FeedsOf(step);
      for (int count = change_graph || feeds.empty() ? 0 : 1 + mutator.Draw(2);
           count > 0; --count) {
        mutator.Mutate(
            feeds[mutator.Draw(static_cast<int>(feeds.size()))].second);
      }
      std::vector<Tensor> results;
      const absl::Status status = (*session)->Run(
          feeds, FetchesOf(step), {step.target().begin(), step.target().end()},
          &results, {.timeout = std::chrono::milliseconds(200)});
      EXPECT_FALSE(absl::IsInternal(status)) << status;
      for (const Tensor& result : results)
        EXPECT_EQ(result.size(), NumElements(result.shape()));
    }
  }
}

class MutatedCases : public testing::TestWithParam<std::string> {};

TEST_P(MutatedCases, NeverCrashOrHang) {
  ASSERT_OK_AND_ASSIGN(const pb::RecordedCases recorded,
                       ReadRecordedCases(GetParam()));
  ASSERT_OK_AND_ASSIGN(
      const Cluster cluster,
      Cluster::Connect(
          {.cluster = "local://1", .threads = 1, .memory_limit = 16 << 20}));
  const int first = SettingOr("TROUPE_FUZZ_SEED", 0);
  const int rounds = SettingOr("TROUPE_FUZZ_ROUNDS", 2);
  for (int seed = first; seed < first + rounds; ++seed) {
    Mutator mutator(seed);
    for (const pb::RecordedCases::Case& one : recorded.cases()) {
      SCOPED_TRACE(absl::StrCat(one.name(), ", seed ", seed));
      // A crash leaves no trace but this.
      if (std::getenv("TROUPE_FUZZ_SEED") != nullptr)
        std::cerr << one.name() << ", seed " << seed << "\n";
      RunMutated(cluster, one, /*change_graph=*/seed % 2 == 1, mutator);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, MutatedCases,
                         testing::ValuesIn(RecordedFamilies()),
                         [](const auto& family) { return family.param; });

}  // namespace
}  // namespace troupe
