#include "base/settings.h"

#include <gtest/gtest.h>

#include "base/errors.h"

namespace flashcaps {
namespace {

Settings example() {
  return Settings({Setting::integer("steps", nullptr, 1, 1000, ""), Setting::number("lr", 0.1, 0, 1, ""),
                   Setting::on_off("decoder", true, ""), Setting::choice("resize", {"stretch", "crop"}, "")});
}

TEST(Settings, TakeTextAndJsonAlike) {
  Settings typed = example();
  typed.set_all({{"steps", " 1e2 "}, {"lr", ".5"}, {"decoder", "Off"}, {"resize", "CROP"}});
  const Json expected{{"steps", 100}, {"lr", 0.5}, {"decoder", false}, {"resize", "crop"}};
  EXPECT_EQ(typed.values(), expected);
  Settings from_json = example();
  from_json.set_all(expected);
  EXPECT_EQ(from_json.values(), expected);
}

TEST(Settings, RefuseWhatTheyCannotHold) {
  Settings settings = example();
  for (const char* text : {"", "0", "1001", "1.5", "1,000", "ten", "nan", "inf", "5 steps", "1e999"}) {
    EXPECT_THROW(settings.set("steps", text), UsageError) << text;
  }
  EXPECT_THROW(settings.set("lr", nullptr), UsageError);
  EXPECT_THROW(settings.set("lr", Json::array({0.1})), UsageError);
  EXPECT_THROW(settings.set("decoder", "maybe"), UsageError);
  EXPECT_THROW(settings.set("resize", "squash"), UsageError);
  EXPECT_EQ(settings.values(), example().values());
}

TEST(Settings, OfferTheNearestName) {
  EXPECT_STREQ(unknown_name("setting", "decodr", {"steps", "decoder"}).what(),
               "unknown setting 'decodr'; did you mean 'decoder'? Choices: steps, decoder");
}

TEST(Duration, ReadsUnits) {
  EXPECT_EQ(parse_duration("90"), 90);
  EXPECT_EQ(parse_duration("45s"), 45);
  EXPECT_EQ(parse_duration("20m"), 1200);
  EXPECT_EQ(parse_duration("20 min"), 1200);
  EXPECT_EQ(parse_duration("1.5h"), 5400);
  EXPECT_EQ(parse_duration("1h30m"), 5400);
  for (const char* text : {"", "0s", "-5m", "m", "1h30", "5ms", "1,5h", "soon"}) {
    EXPECT_THROW(parse_duration(text), UsageError) << text;
  }
}

TEST(ImageSize, IsHeightThenWidth) {
  EXPECT_EQ(parse_image_size("32"), (ImageSize{32, 32}));
  EXPECT_EQ(parse_image_size("56x28"), (ImageSize{56, 28}));
  for (const char* text : {"", "0", "32x", "3x32x32", "-4", "1000000"}) {
    EXPECT_THROW(parse_image_size(text), UsageError) << text;
  }
}

}  // namespace
}  // namespace flashcaps
