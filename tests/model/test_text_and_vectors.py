import numpy as np
import polars as pl
import pytest

import nearkin


def test_text_that_is_the_only_usable_column_is_compared_by_its_words(messages):
    model = nearkin.train(messages().with_row_index("id"), "label")
    assert (model.columns, model.choices["metric"]) == (["message"], "cosine")
    assert model.predict({"message": ["FREE cash!", "Late for lunch"]}).tolist() == ["spam", "ham"]
    assert model.evaluate().to_dict()["accuracy"] > 0.95


def test_out_of_vocabulary_message_is_flagged_and_gets_the_prior(messages):
    table = messages()
    new = {"message": ["zzz", "win", None]}
    predictions = nearkin.train(table, "label").answer(new, probabilities=True)
    assert predictions.columns["no_known_word"].to_list() == [True, False, True]
    assert predictions.probabilities["spam"][0] == (table["label"] == "spam").mean()
    assert "2 rows had no word" in predictions.tally.notes[0]


@pytest.mark.parametrize(
    ("texts", "new"),
    [
        (["Выиграйте ПРИЗ сейчас", "мама ждёт дома"], ["ваш приз", "Мама!"]),
        (["恭喜您中奖了请领取", "今晚回家吃饭吗"], ["你中奖啦", "我们回家"]),
        (["आपने इनाम जीता", "माँ घर पर है"], ["इनाम", "घर चलो"]),
        (["คุณได้รับรางวัล", "กลับบ้านกินข้าว"], ["รางวัลใหญ่", "ไปกินข้าว"]),
    ],
)
def test_words_are_found_in_any_script(texts, new):
    model = nearkin.train({"text": texts, "y": ["spam", "ham"]}, text="text", k=1)
    predictions = model.answer({"text": new}).columns
    assert predictions["prediction"].to_list() == ["spam", "ham"]
    assert not predictions["no_known_word"].any()


def test_named_text_counts_beside_the_other_columns(messages):
    table = messages(400).with_columns(x=np.random.default_rng(1).normal(size=400))
    table = table.select("message", "x", y=(pl.col("label") == "spam") ^ (pl.col("x") > 0))
    assert nearkin.train(table, "y", k=5).columns == ["x"]
    model = nearkin.train(table[:300], "y", text="message")
    assert model.evaluate(table[300:]).to_dict()["accuracy"] > 0.8


def generate_vectors(n_rows):
    """Vectors whose direction tells the class, and whose length misleads."""
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=n_rows)
    vectors = rng.normal(size=(6, 24))[labels] + rng.normal(size=(n_rows, 24))
    return vectors * rng.lognormal(0, 2, (n_rows, 1)), labels


@pytest.mark.parametrize("as_list", [True, False])
def test_unscaled_cosine_is_tried_for_vectors_and_for_wide_tables(as_list):
    vectors, labels = generate_vectors(240)
    table = pl.DataFrame({"v": vectors.tolist()} if as_list else vectors).with_columns(y=labels)
    model = nearkin.train(table[:160], "y")
    assert (model.choices["metric"], model.choices["scale"]) == ("cosine", "none")
    assert model.evaluate(table[160:]).to_dict()["accuracy"] > 0.9


def test_a_vector_may_be_missing_but_not_of_another_length():
    table = {"v": [[0.0, 1.0], [1.0, 0.0], None], "x": [0.5, 5.5, 9.5], "y": ["a", "b", "c"]}
    model = nearkin.train(table, k=1, metric="euclidean")
    assert model.predict({"v": [None], "x": [9.0]}).tolist() == ["c"]
    with pytest.raises(nearkin.InputError, match="have 3 numbers, but training's had 2"):
        model.predict({"v": [[1.0, 2.0, 3.0]], "x": [1.0]})


def test_nearly_empty_columns_do_not_displace_the_text_column(messages):
    table = messages().with_columns(spill=pl.Series([None] * 147 + ["so", "the rest", "GE"]))
    model = nearkin.train(table, "label", k=3)
    assert model.columns == ["message"]
    assert 'Left out "spill" (nearly empty).' in model.notes


def test_messages_that_differ_only_in_punctuation_are_duplicates(messages):
    uppercased = messages().with_columns(pl.col("message").str.replace(" ", ", ") + "!")
    assert nearkin.train(messages(), k=3).answer(uppercased).tally.seen == 150
    assert (
        "Found 150 duplicate rows"
        in nearkin.train(pl.concat([messages(), uppercased]), k=3).notes[-1]
    )


@pytest.mark.parametrize("scale", ["minmax", "robust", "standard"])
def test_text_beside_numbers_gets_the_share_that_tuning_chose(messages, scale):
    table = messages().with_columns(x=np.random.default_rng(0).normal(size=150))
    model = nearkin.train(table, "label", text="message", scale=scale, k=3)
    assert model.column_weights["message"] == pytest.approx(model.state.pipeline.config.text_share)


def test_scale_for_a_table_of_only_text_raises():
    table = {"message": ["red hat", "blue cap"], "y": ["a", "b"]}
    with pytest.raises(nearkin.InputError, match="text is not scaled: omit scale"):
        nearkin.train(table, text="message", scale="minmax")
    assert nearkin.train(table, text="message", scale="none").choices["scale"] == "none"
