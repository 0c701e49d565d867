// Fits a line, then uses the result in each of the ways that docs/cpp.md shows.
//
//   example_train examples/models/line.pbtxt [CLUSTER]
#include <troupe/session.h>

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

namespace {

using troupe::Tensor;

absl::Status Train(troupe::Session& session) {
  TROUPE_RETURN_IF_ERROR(session.Run({}, {}, {"init"}, nullptr));
  TROUPE_ASSIGN_OR_RETURN(
      troupe::Callable step,
      session.Compile(
          {.feed = {"x", "y"}, .fetch = {"loss"}, .target = {"train"}}));
  const std::vector<Tensor> feeds = {Tensor::Vector<float>({1, 2, 3}),
                                     Tensor::Vector<float>({3, 6, 9})};
  std::vector<Tensor> fetches;
  for (int i = 0; i < 100; ++i) {
    TROUPE_RETURN_IF_ERROR(step.Run(feeds, &fetches));
  }
  std::cout << "converged: " << (fetches[0].scalar<float>() < 1e-6) << "\n";
  return absl::OkStatus();
}

absl::Status PredictInOwnMemory(const troupe::Callable& predict) {
  const float x[] = {10, 20};
  float y[2];
  TROUPE_ASSIGN_OR_RETURN(const Tensor input,
                          Tensor::Borrow(troupe::DType::kFloat, {2}, x));
  TROUPE_ASSIGN_OR_RETURN(Tensor output,
                          Tensor::Borrow(troupe::DType::kFloat, {2}, y));
  TROUPE_RETURN_IF_ERROR(predict.RunInto({input}, {&output, 1}));
  std::cout << "in own memory: " << y[0] << " " << y[1] << "\n";
  return absl::OkStatus();
}

absl::Status PredictInBackground(const troupe::Callable& predict) {
  troupe::CancellationToken token;
  auto pending = predict.RunAsync(
      {Tensor::Vector<float>({5})},
      {.timeout = std::chrono::minutes(1), .cancellation = &token});
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> results, pending.get());
  std::cout << "in the background: " << results[0].scalar<float>() << "\n";
  return absl::OkStatus();
}

absl::Status Differentiate(troupe::Session& session) {
  TROUPE_ASSIGN_OR_RETURN(
      const troupe::Gradients gradients,
      session.AddGradients({.y = {"prediction"}, .x = {"x"}}));
  std::vector<Tensor> slopes;
  TROUPE_RETURN_IF_ERROR(session.Run({{"x", Tensor::Vector<float>({1})}},
                                     {gradients.of.at("x")}, {}, &slopes));
  std::cout << "its slope: " << slopes[0].scalar<float>() << "\n";
  return absl::OkStatus();
}

absl::Status ScoreInStages(troupe::Session& session) {
  TROUPE_ASSIGN_OR_RETURN(
      const troupe::PartialRunHandle run,
      session.PRunSetup({.feed = {"x", "y"}, .fetch = {"prediction", "loss"}}));
  std::vector<Tensor> prediction, loss;
  TROUPE_RETURN_IF_ERROR(session.PRun(run, {{"x", Tensor::Vector<float>({1})}},
                                      {"prediction"}, &prediction));
  TROUPE_RETURN_IF_ERROR(
      session.PRun(run, {{"y", Tensor::Vector<float>({5})}}, {"loss"}, &loss));
  std::cout << "in stages: " << prediction[0].scalar<float>() << " "
            << loss[0].scalar<float>() << "\n";
  return absl::OkStatus();
}

absl::Status Report(const char* how, const troupe::Callable& predict) {
  std::vector<Tensor> fetches;
  TROUPE_RETURN_IF_ERROR(predict.Run({Tensor::Vector<float>({7})}, &fetches));
  std::cout << how << ": " << fetches[0].scalar<float>() << "\n";
  return absl::OkStatus();
}

absl::Status Share(const troupe::Cluster& cluster,
                   const troupe::Callable& predict) {
  TROUPE_RETURN_IF_ERROR(predict.Publish("line"));
  TROUPE_ASSIGN_OR_RETURN(troupe::Callable shared, cluster.Attach("line"));
  TROUPE_RETURN_IF_ERROR(cluster.Unpublish("line"));
  return Report("attached", shared);
}

absl::Status Move(const troupe::Callable& predict) {
  TROUPE_ASSIGN_OR_RETURN(const std::string bytes,
                          predict.Snapshot({.variables = true}));
  TROUPE_ASSIGN_OR_RETURN(
      auto elsewhere, troupe::Session::Create("", {.cluster = "local://1"}));
  TROUPE_ASSIGN_OR_RETURN(troupe::Callable copy,
                          elsewhere->CompileSnapshot(bytes));
  return Report("from a snapshot", copy);
}

absl::Status Run(const std::string& path, const std::string& cluster) {
  TROUPE_ASSIGN_OR_RETURN(auto session,
                          troupe::Session::Load(path, {.cluster = cluster}));
  TROUPE_RETURN_IF_ERROR(Train(*session));
  TROUPE_ASSIGN_OR_RETURN(
      const troupe::Callable predict,
      session->Compile({.feed = {"x"}, .fetch = {"prediction"}}));
  TROUPE_RETURN_IF_ERROR(PredictInOwnMemory(predict));
  TROUPE_RETURN_IF_ERROR(PredictInBackground(predict));
  TROUPE_RETURN_IF_ERROR(Differentiate(*session));
  TROUPE_RETURN_IF_ERROR(ScoreInStages(*session));
  TROUPE_RETURN_IF_ERROR(Share(session->cluster(), predict));
  return Move(predict);
}

}  // namespace

int main(int argc, char** argv) {
  std::cout.precision(4);
  const absl::Status status =
      argc < 2 ? troupe::InvalidArgument("usage: example_train MODEL [CLUSTER]")
               : Run(argv[1], argc > 2 ? argv[2] : "");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
