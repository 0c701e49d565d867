#include "runtime/graph/gradients/rule_book.h"

#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr char kGradientRules[] =
#include "runtime/graph/gradient_rules.inc"
    ;  // The build wraps rules.txt in a string literal.

// Lines and indentation mean nothing to it. A rule ends where the next name is
// not followed by "=".
class RuleParser {
 public:
  using Term = RuleBook::Term;
  using Kind = Term::Kind;

  RuleBook Parse() {
    for (SkipSpace(); !rest_.empty(); SkipSpace()) ParseRule();
    return std::move(book_);
  }

 private:
  void SkipSpace() {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    while (absl::ConsumePrefix(&rest_, "#")) {
      rest_.remove_prefix(rest_.find('\n'));
      rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    }
  }

  bool Take(absl::string_view mark) {
    SkipSpace();
    return absl::ConsumePrefix(&rest_, mark);
  }

  void Stop() {
    if (book_.status.ok())
      book_.status = Internal("rules.txt is wrong at: ", rest_.substr(0, 60));
    rest_ = "";
  }

  void Expect(absl::string_view mark) {
    if (!Take(mark)) Stop();
  }

  // Whether a list goes on before `end`.
  bool More(absl::string_view end) {
    Take(",");
    return !Take(end) && !rest_.empty();
  }

  std::string Name() {
    SkipSpace();
    size_t size = 0;
    while (size < rest_.size() &&
           (absl::ascii_isalnum(rest_[size]) || rest_[size] == '_'))
      ++size;
    std::string name(rest_.substr(0, size));
    rest_.remove_prefix(size);
    return name;
  }

  // The name before an "=", or else nothing, and then it has not moved.
  std::string NameToAssign() {
    const absl::string_view before = rest_;
    std::string name = Name();
    if (!name.empty() && Take("=")) return name;
    rest_ = before;
    return "";
  }

  std::vector<std::string> Parameters() {
    std::vector<std::string> names;
    while (More(")")) {
      std::string name = Take("*") ? "*" : "";
      name += Name();
      if (name.empty()) Stop();
      names.push_back(std::move(name));
    }
    return names;
  }

  void ParseRule() {
    for (std::string name = Name(); !name.empty(); name = Name()) {
      if (!book_.by_name.emplace(name, book_.rules.size()).second) Stop();
    }
    RuleBook::Rule& rule = book_.rules.emplace_back();
    if (Take(";")) return;
    Expect("(");
    rule.inputs = Parameters();
    if (Take("->")) {
      Expect("(");
      rule.outputs = Parameters();
    }
    if (Take("=")) rule.terms["return"] = Sum();
    for (std::string name = NameToAssign(); !name.empty();
         name = NameToAssign())
      rule.terms[name] = Sum();
  }

  static Term Call(const char* name, Term first, Term second) {
    Term call = {Kind::kCall, name};
    call.operands.push_back(std::move(first));
    call.operands.push_back(std::move(second));
    return call;
  }

  Term Sum() {
    for (Term sum = Product();;) {
      const char* op = Take("+") ? "AddV2" : Take("-") ? "Sub" : nullptr;
      if (op == nullptr) return sum;
      sum = Call(op, std::move(sum), Product());
    }
  }

  Term Product() {
    for (Term product = Factor();;) {
      const char* op = Take("*") ? "Mul" : Take("/") ? "RealDiv" : nullptr;
      if (op == nullptr) return product;
      product = Call(op, std::move(product), Factor());
    }
  }

  Term Factor() {
    if (Take("-")) {
      Term negation = {Kind::kCall, "Neg"};
      negation.operands.push_back(Factor());
      return negation;
    }
    Term term = Atom();
    if (absl::ConsumePrefix(&rest_, "."))
      term = Call("output", std::move(term), Atom());
    return term;
  }

  Term Atom() {
    if (Take("(")) {
      Term inner = Sum();
      Expect(")");
      return inner;
    }
    if (Take("[")) return Operands("list", "]");
    if (Take("@")) return {Kind::kAttribute, Name()};
    if (Take("\"")) {
      Term text = {Kind::kText, std::string(rest_.substr(0, rest_.find('"')))};
      rest_.remove_prefix(text.name.size());
      Expect("\"");
      return text;
    }
    if (!rest_.empty() && absl::ascii_isdigit(rest_[0])) {
      Term number;
      rest_.remove_prefix(std::from_chars(rest_.data(),
                                          rest_.data() + rest_.size(),
                                          number.number)
                              .ptr -
                          rest_.data());
      return number;
    }
    std::string name = Name();
    if (name.empty()) Stop();
    return absl::ConsumePrefix(&rest_, "(")
               ? Operands(std::move(name), ")")
               : Term{Kind::kName, std::move(name)};
  }

  Term Operands(std::string name, absl::string_view end) {
    Term call = {Kind::kCall, std::move(name)};
    while (More(end)) {
      Term operand = {Kind::kKeyword, NameToAssign()};
      if (!operand.name.empty()) {
        operand.operands.push_back(Sum());
      } else if (Take("...")) {
        operand.kind = Kind::kInherited;
      } else {
        operand = Sum();
      }
      call.operands.push_back(std::move(operand));
    }
    return call;
  }

  absl::string_view rest_ = kGradientRules;
  RuleBook book_;
};

}  // namespace

const RuleBook& RuleBook::Builtin() {
  static const RuleBook& book = *new RuleBook(RuleParser().Parse());
  return book;
}

const RuleBook::Rule* RuleBook::Find(const std::string& name) const {
  const auto found = by_name.find(name);
  return found != by_name.end() ? &rules[found->second] : nullptr;
}

}  // namespace troupe
