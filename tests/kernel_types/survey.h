// Finds out what kernels refuse only once they run.
#ifndef TROUPE_TESTS_KERNEL_TYPES_SURVEY_H_
#define TROUPE_TESTS_KERNEL_TYPES_SURVEY_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/executor/kernel_check.h"
#include "tests/kernel_types/trial.h"

namespace troupe {

class Survey {
 public:
  Survey();

  // Whether the call is small, and unlike those of its op that were added.
  bool Wants(const OpSchema& schema, const Attributes& attrs,
             const KernelContext& context);

  // Tries a call that succeeded with every type for each type attribute, alone
  // and in pairs, and with other values for its other attributes.
  void Add(const KernelCall& call);

  bool Covers(const std::string& op) const {
    return seen_.contains(op) && !seen_.at(op).empty();
  }

  // The table that foretells the refusals. `faults` gets those that no table
  // can foretell, unless it also refuses what runs.
  LateTypes Conclude(std::set<std::string>& faults) const;

 private:
  // Values for some type attributes, each of which is named "Op.attribute".
  using Choice = std::vector<std::pair<std::string, DType>>;

  void TryTypes(const KernelCall& call, const Choice& by_attr);
  void TryOtherValues(const KernelCall& call, const AttrSchema& attr);

  CpuDevice device_;
  std::map<std::string, std::set<std::string>> seen_;  // Kinds of call, by op.
  std::map<std::string, std::set<std::string>> strings_;  // By attribute.
  std::set<Choice> recorded_;
  std::set<Choice> running_;
  std::set<Choice> refused_;
  std::set<std::string> refused_values_;
};

}  // namespace troupe

#endif  // TROUPE_TESTS_KERNEL_TYPES_SURVEY_H_
