#include <fmt/ranges.h>
#include <glib.h>

#include <ranges>
#include <regex>

#include "base/text.h"
#include "data/checks/checks.h"
#include "data/id_names.h"
#include "data/label_lists.h"

namespace flashcaps::data {
namespace {

constexpr int64_t kFewImages = 5;

// None for short names and for those with numbers, which often differ so.
std::vector<std::string> with_a_letter_less(const std::string& name) {
  constexpr size_t kShortest = 4, kLongest = 60;
  std::vector<std::string> shorter;
  if (name.size() < kShortest || name.size() > kLongest || has_digit(name)) return shorter;
  for (const char* at = name.c_str(); *at != 0; at = g_utf8_next_char(at))
    shorter.push_back(std::string(name.c_str(), at) + g_utf8_next_char(at));
  return shorter;
}

class ClassChecks {
 public:
  ClassChecks(Catalog& catalog, const ReadOptions& options)
      : catalog_(catalog), options_(options), are_folders_(catalog.reading.has_class_folders()) {
    const std::vector<int64_t> counts = catalog.label_counts();
    for (size_t label = 0; label < counts.size(); ++label) {
      for (const std::string& name : parts_of(catalog.labels.all()[label])) sizes_[name] += counts[label];
    }
    std::vector<int64_t> sizes(std::views::values(sizes_).begin(), std::views::values(sizes_).end());
    std::ranges::sort(sizes);
    usual_size_ = sizes.empty() ? 0 : sizes[sizes.size() / 2];
  }

  std::string first_cause() {
    if (sizes_.size() < 2 || catalog_.labels_in_order) return "";
    warn_of_oddities();
    for (const auto check : {&ClassChecks::garbled_names, &ClassChecks::splits_as_classes,
                             &ClassChecks::classes_within_a_class, &ClassChecks::numbers_as_classes,
                             &ClassChecks::people_as_classes, &ClassChecks::slips, &ClassChecks::joined_names}) {
      if (std::string cause = (this->*check)(); !cause.empty()) return cause;
    }
    return "";
  }

 private:
  auto names() const { return std::views::keys(sizes_); }
  std::string some_names() const { return fmt::format("{}", fmt::join(names() | std::views::take(3), ", ")); }

  std::string garbled_names() const {
    for (const Catalog::Entry& entry : catalog_.entries) {
      const std::string& label = catalog_.labels.all()[entry.label];
      if (label.find('\\') != std::string::npos && g_utf8_validate(catalog_.file_of(entry).c_str(), -1, nullptr) == 0) {
        return fmt::format(
            "the name of the class {} is not UTF-8, as in a zip from Windows; unpack it with its own encoding, such as "
            "by unzip -O GBK",
            label);
      }
    }
    return "";
  }

  // "train" is also a vehicle.
  std::string splits_as_classes() const {
    static const std::regex store("images|imgs|unlabell?ed|unsorted");
    if (!are_folders_) return "";
    const auto is_no_class = [](const std::string& name) {
      return role_of_word(name) || is_generic(name) || is_storage(name) || is_stray_name(name);
    };
    for (const std::string& name : names()) {
      if (role_of_word(name) > Role::kTrain || (role_of_word(name) && squeezed(name) != "train"))
        return fmt::format("the class {} is named like a split; move that folder away if it is no class", name);
      if (name_matches(name, store))
        return fmt::format("the class {} is named like a mere store of images; move that folder away if it is no class",
                           name);
    }
    return std::ranges::all_of(names(), is_no_class)
               ? fmt::format("the classes {} are named like mere stores of images", some_names())
               : "";
  }

  // A second unpacking, or a copy of the whole set at another size. Where most classes have such folders, they are
  // rather numbered alike.
  std::string classes_within_a_class() const {
    std::map<io::Path, std::set<std::string>> inner_classes;
    for (const Catalog::Entry& entry : catalog_.entries) {
      const ImageSource& source = catalog_.sources[entry.source];
      const std::string name = are_folders_ && catalog_.label_separator.empty() ? source.name(entry.index) : "";
      const std::string folder = name.substr(0, name.rfind('/'));
      const std::string inner = folder.substr(folder.rfind('/') + 1);
      if (inner != catalog_.labels.all()[entry.label] && sizes_.contains(inner))
        inner_classes[(source.folder.value_or("") / folder).parent_path()].insert(inner);
    }
    std::erase_if(inner_classes, [](const auto& of) { return of.second.size() < 2; });
    if (inner_classes.empty() || 2 * inner_classes.size() > sizes_.size() + catalog_.reading.parts.size()) return "";
    const auto& [folder, names] = *inner_classes.begin();
    return fmt::format(
        "{} holds folders that are named like the other classes, such as {}; give that folder as the data, or move it "
        "away",
        folder.string(), *names.begin());
  }

  // Numbers that stand for classes are whole, and count through them from 0 or 1 unless their name calls them ids.
  std::string numbers_as_classes() const {
    constexpr size_t kLeastNamed = 10, kLeastUnnamed = 20;
    std::set<double> values;
    for (std::string name : names()) {
      std::ranges::replace(name, ',', '.');
      const std::optional<double> value = numeric_value(name);
      if (!value || !catalog_.label_separator.empty()) return "";
      values.insert(*value);
    }
    const Reading::Part& part = catalog_.reading.parts.front();
    const std::string origin = part.labels.size() == 1 ? part.labels.front() : "";
    const bool has_fractions = std::ranges::any_of(values, [](double value) { return value != std::floor(value); });
    const bool count_through =
        *values.begin() <= 1 && *values.rbegin() - *values.begin() < static_cast<double>(values.size());
    const bool has_rare_values = usual_size_ <= (names_classes(origin) ? 2 : kFewImages) ||
                                 (std::ranges::min(std::views::values(sizes_)) == 1 && !names_classes(origin) &&
                                  !names_ids(origin) && (!part.table.empty() || origin.empty()));
    const bool are_measured =
        (values.size() >= kLeastNamed && (names_a_measurement(origin) || (has_fractions && usual_size_ <= 2))) ||
        (values.size() >= kLeastUnnamed && (has_fractions || (!count_through && has_rare_values)));
    if (!are_measured) return "";
    return fmt::format(
        "the labels{} are {} numbers from {} to {}, which look measured; to learn them as numbers, pass {}",
        origin.empty() || names_classes(origin) ? "" : " of " + origin, values.size(), *values.begin(),
        *values.rbegin(), kWayToNumbers);
  }

  std::string people_as_classes() const {
    static const std::regex code(R"((?!(?:c|cls|class|label|category|type|n)[ _.-]?\d)[a-z]{1,12}[ _.-]?\d+)",
                                 std::regex::icase);
    static const std::regex person(R"([A-Za-z]+(?:,?[ _-][A-Za-z]+\.?)+|[A-Z]\.?[A-Z]\.?(?:[A-Z]\.?)?)");
    static const std::regex number_or_date(R"(\d[\d_. -]*)");
    const auto are_all = [&](const auto& test) {
      return 10 * std::ranges::count_if(names(), test) >= 9 * std::ssize(sizes_);
    };
    const auto like = [](const std::regex& pattern) {
      return [&](const std::string& name) { return name.size() < 100 && std::regex_match(name, pattern); };
    };
    const bool are_many_and_small = sizes_.size() >= 20 && usual_size_ <= kFewImages;
    const bool are_people =
        (sizes_.size() >= 10 && are_all(is_numbered_subject)) ||
        (are_many_and_small && (are_all(like(code)) || (are_folders_ && are_all(like(number_or_date))))) ||
        (are_many_and_small && usual_size_ <= 3 && are_all(like(person)));
    return are_people ? fmt::format(
                            "the {} classes, such as {}, have about {} images each and look like people or cases; list "
                            "the images with their labels in a table",
                            sizes_.size(), some_names(), usual_size_)
                      : "";
  }

  // A rare class that is a common one but for its case, its punctuation or one character.
  std::string slips() const {
    const auto bare = [](const std::string& name) {
      // Without markup or a terminal's colours, and with full-width letters as plain ones.
      static const std::regex markup(R"(<[^>]*>|&\w+;|(?:\x1b|\\u001b)\[\d*m|[\t\n].*)");
      const std::unique_ptr<char, void (*)(void*)> plain(g_utf8_normalize(name.c_str(), -1, G_NORMALIZE_NFKC), g_free);
      std::string letters = std::regex_replace(lower_case(plain ? plain.get() : name), markup, "");
      std::erase_if(letters, [](char letter) { return std::strchr(" .,;:'\"`*?!_", letter) != nullptr; });
      return letters;
    };
    std::map<std::string, std::string> commonest, longer;
    for (const auto& [name, size] : sizes_) {
      for (const std::string& shorter :
           size >= 9 && name.size() > 4 ? with_a_letter_less(name) : std::vector<std::string>())
        longer[shorter] = name;
      std::string& kept = commonest.try_emplace(bare(name), name).first->second;
      if (size > sizes_.at(kept)) kept = name;
    }
    for (const auto& [name, size] : sizes_) {
      const std::string letters = bare(name);
      if (numeric_value(letters) || letters.size() < 2) continue;
      const std::string& other = commonest.at(letters);
      std::string meant = 5 * size <= sizes_.at(other) ? other : "";
      for (const std::string& shorter : size <= 2 ? with_a_letter_less(name) : std::vector<std::string>()) {
        if (const auto found = sizes_.find(shorter); found != sizes_.end() && found->second >= 9 * size)
          meant = shorter;
      }
      if (const auto found = longer.find(name);
          found != longer.end() && size <= 2 && sizes_.at(found->second) >= 9 * size)
        meant = found->second;
      if (!meant.empty())
        return fmt::format("the class {:?} has {} images, and differs from {:?} only by a slip; correct it", name, size,
                           meant);
      if (other != name)
        catalog_.warnings.push_back(
            fmt::format("{:?} and {:?} differ only in case or punctuation, and count as two classes", other, name));
    }
    return "";
  }

  // A folder can only have one name, so there it is the usual way to give several labels, and no mistake.
  std::string joined_names() const {
    static const std::regex between(R"([ _-](?:and|with|plus)[ _-]|[ -/:-@[-`{-~]+)");
    std::vector<std::pair<std::string, std::string>> found;  // With what joins its parts.
    for (const std::string& name : names()) {
      const std::vector<std::string> parts(std::sregex_token_iterator(name.begin(), name.end(), between, -1), {});
      std::smatch joint;
      if (parts.size() > 1 && !has_digit(name) &&
          std::ranges::all_of(parts, [&](const std::string& part) { return sizes_.contains(part); }) &&
          std::regex_search(name, joint, between))
        found.emplace_back(name, joint.str().size() > 1 ? trimmed(joint.str()) : joint.str());
    }
    if (found.empty() || !options_.given.label_separator.empty() || catalog_.reading.parts.front().labels.size() > 1)
      return "";
    const auto& [name, joint] = found.front();
    std::string cause = fmt::format(
        "the class {:?} is made of other classes' names; for several labels, {}", name,
        joint.size() == 1 ? "pass " + separator_setting(joint[0]) : "write them with | between them in a table");
    if (!are_folders_ && found.size() > 1) return cause;
    catalog_.warnings.push_back(cause);
    return "";
  }

  void warn_of_oddities() {
    std::vector<std::string> unlikely;
    for (const auto& [name, size] : sizes_) {
      if (name == "NA" || name == "None")
        catalog_.warnings.push_back(
            fmt::format("{:?} counts as a class; if it means no label, leave those images out", name));
      const bool is_tiny = 10 * size <= usual_size_ || (size <= 5 && 2 * size <= usual_size_);
      if (are_folders_ && (is_tiny || is_stray_name(name) || is_generic(name))) unlikely.push_back(name);
    }
    if (!unlikely.empty())
      catalog_.warnings.push_back(fmt::format(
          "{} count as classes, though their names or few images suggest otherwise; move away any that is none",
          fmt::join(unlikely | std::views::take(10), ", ")));
  }

  Catalog& catalog_;
  const ReadOptions& options_;
  bool are_folders_;
  std::map<std::string, int64_t> sizes_;
  int64_t usual_size_ = 0;
};

}  // namespace

std::string refute_classes(Catalog& catalog, const ReadOptions& options) {
  const bool are_the_models = !options.model_classes.empty() &&
                              std::ranges::count(match_labels(catalog.classes(), options.model_classes), -1) == 0;
  return are_the_models || options.reads_numbers ? "" : ClassChecks(catalog, options).first_cause();
}

void reject_if_refuted(const std::string& cause, const io::Path& data, const ReadOptions& options, Catalog& catalog) {
  if (cause.empty()) return;
  if (options.is_confirmed()) return catalog.warnings.push_back(cause);
  throw Refuted("it is not clear what the classes of {} are: {}. To take them as they are, {}.", data.string(), cause,
                catalog.way_to_confirm);
}

}  // namespace flashcaps::data
