#include "data/id_names.h"

#include "base/text.h"
#include "data/hints.h"

namespace flashcaps::data {
namespace {

constexpr const char* kSubjects =
    "(?:patient|subject|participant|person|individual|donor|case|lesion|slide|specimen|animal|mouse|speaker|writer|"
    "study|exam|series|scan|session|video|sequence|scene|object|plate|well)";

}  // namespace

bool name_matches(std::string_view name, const std::regex& pattern) {
  return std::regex_match(lower_case(std::string(name.substr(0, 255))), pattern);
}

bool is_stray_name(std::string_view name) {
  static const std::regex pattern(
      "_?(?:(?:example|sample|figure|fig|doc|asset|screenshot|plot|result|output|preview|thumbnail|thumb|demo|logo|"
      "notebook|report|run|log|visuali[sz]ation|readme)s?(?:[ "
      "_-]?(?:images|imgs))?|images|imgs?|documentation|media|static|tmp|temp)");
  return name_matches(name, pattern);
}

bool is_storage(std::string_view name) {
  static const std::regex pattern(
      R"((?:.*[ _.-])?(?:fold|part|batch|shard|chunk|split|subset|images?|imgs?)[ _.-]?(?:\d+|[a-e]))");
  return name_matches(name, pattern);
}

bool is_generic(std::string_view name) {
  static const std::regex pattern(
      "(?:.*[ _.-])?(?:data|data[ _-]?sets?)|images?|imgs?|pictures|photos|src|raw|input|all|files");
  return name_matches(name, pattern);
}

bool names_classes(std::string_view name) {
  static const std::regex pattern(".*(?:class|label|categ).*");
  return name_matches(name, pattern);
}

bool names_a_measurement(std::string_view name) {
  static const std::regex pattern(
      "(?:.*[ "
      "_.-])?(?:(?:bone)?age|price|cost|count|weight|mass|bmi|score|year|length|area|volume|depth|distance|angle|"
      "speed|temperature|yield|biomass|calories)s?(?:[ _.(-].*)?");
  return name_matches(name, pattern) && !names_ids(name) && !names_classes(name);
}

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
