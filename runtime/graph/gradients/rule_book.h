// rules.txt, parsed.
#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_RULE_BOOK_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_RULE_BOOK_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace troupe {

struct RuleBook {
  struct Term {
    enum class Kind : uint8_t {
      kNumber,
      kText,
      kName,
      kAttribute,  // "@name".
      kCall,       // Also an operator or a list, under a name of its own.
      kKeyword,    // "name=operand", among a call's operands.
      kInherited,  // "...", among them.
    };

    Kind kind = Kind::kNumber;
    std::string name;
    double number = 0;
    std::vector<Term> operands;
  };

  // An op's rule, or a helper, whose value is its term "return".
  struct Rule {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;  // None for a helper or a constant.
    std::map<std::string, Term> terms;
  };

  // It is parsed on first use.
  static const RuleBook& Builtin();

  const Rule* Find(const std::string& name) const;

  absl::Status status;
  std::vector<Rule> rules;
  std::map<std::string, int> by_name;  // Helpers' names are in lower case.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_RULE_BOOK_H_
