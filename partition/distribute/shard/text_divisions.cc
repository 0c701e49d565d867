// How the ops that parse records and edit strings are divided. Those that give
// sparse or ragged tensors have no rules, since a share's would differ from the
// batch's in its indices and its width.
#include <algorithm>

#include "partition/distribute/shard/division_rules.h"

namespace troupe {
namespace {

// Input 1 has the records' names, for errors. A dense feature of open length is
// padded to the batch's longest.
bool DivideParseExample(DivisionContext& context) {
  const std::vector<PartialShape>& dense =
      context.attrs().Shapes("dense_shapes");
  return std::ssize(dense) == context.num_outputs() &&
         std::ranges::all_of(dense, &PartialShape::IsFullyKnown) &&
         context.ShapeOf(1) == PartialShape(Shape{0}) && LeaveRows(context);
}

// Places that are no scalars are broadcast against the strings.
bool DivideSubstr(DivisionContext& context) {
  return context.Rank(1) == 0 && context.Rank(2) == 0 && LeaveRows(context);
}

// Each row of a matrix is counted apart, and the values of a vector together.
bool DivideDenseBincount(DivisionContext& context) {
  return context.Rank(0) == 2 && context.axis() == 0 &&
         context.ShapeOf(2) == PartialShape(Shape{0}) && LeaveRows(context);
}

}  // namespace

void AddTextDivisions(DivisionRuleBook& rules) {
  rules.rows.Add("DecodeCSV RegexReplace UnicodeTranscode", LeaveRows);
  rules.rows.Add("ParseExample ParseExampleV2", DivideParseExample);
  rules.rows.Add("Substr", DivideSubstr);
  rules.rows.Add("DenseBincount", DivideDenseBincount);
}

}  // namespace troupe
