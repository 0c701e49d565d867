#include "cluster/training/job_outputs.h"

#include "runtime/kernels/common/convert.h"

namespace troupe {

Tensor AsDoubles(const Tensor& tensor) {
  absl::StatusOr<Tensor> doubles =
      Tensor::Allocate(DType::kDouble, tensor.shape());
  return doubles.ok() && ConvertElements(tensor, *doubles).ok() ? *doubles
                                                                : Tensor();
}

void SetFigures(const JobOutputs& outputs,
                std::map<std::string, double>& scalars,
                std::map<std::string, JobArray>& arrays) {
  for (const auto& [name, tensor] : outputs) {
    const absl::Span<const double> values = tensor.flat<double>();
    if (values.size() == 1) {
      scalars[name] = values[0];
    } else {
      arrays[name] = {{tensor.shape().begin(), tensor.shape().end()},
                      {values.begin(), values.end()}};
    }
  }
}

}  // namespace troupe
