#include "data/id_names.h"

#include <regex>

#include "data/hints.h"

namespace flashcaps::data {
namespace {

constexpr const char* kSubjects =
    "(?:patient|subject|participant|person|individual|donor|case|lesion|slide|specimen|animal|mouse|speaker|writer|"
    "study|exam|series|scan|session|video|sequence|scene|object|plate|well)";

}  // namespace

bool names_subjects(std::string_view name) {
  static const std::regex pattern(std::string(kSubjects) + "(?:s|ids?|(?:instance)?uid|no|nr|num|number|name|code)?");
  return std::regex_match(squeezed(name.substr(0, 200)), pattern);
}

bool names_ids(std::string_view name) {
  static const std::regex pattern(".*(?:ids?|number|code)|.*[ _.-](?:no|nr|num)\\.?", std::regex::icase);
  return names_subjects(name) || std::regex_match(std::string(name.substr(0, 200)), pattern);
}

bool is_numbered_subject(std::string_view name) {
  static const std::regex pattern(std::string(kSubjects) + R"(\d+)");
  return std::regex_match(squeezed(name.substr(0, 200)), pattern);
}

}  // namespace flashcaps::data
