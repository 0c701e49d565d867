// The figures that a job's steps give.
#ifndef TROUPE_CLUSTER_TRAINING_JOB_OUTPUTS_H_
#define TROUPE_CLUSTER_TRAINING_JOB_OUTPUTS_H_

#include <map>
#include <string>

#include "cluster/training/job_progress.h"
#include "runtime/core/tensor.h"

namespace troupe {

using JobOutputs = std::map<std::string, Tensor>;  // Of doubles, by name.

// The elements of a tensor of numbers or bools as doubles; else no value.
Tensor AsDoubles(const Tensor& tensor);

// Sorts `outputs` into single numbers and arrays. As in Keras, an array of one
// number counts as that number.
void SetFigures(const JobOutputs& outputs,
                std::map<std::string, double>& scalars,
                std::map<std::string, JobArray>& arrays);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_JOB_OUTPUTS_H_
