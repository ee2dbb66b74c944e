import pytest

import nearkin
from nearkin import InputError

# From (60, 25), "east" is 16.7 km away and "north" 22.2 km. Swapped axes reverse that.
LATITUDES, LONGITUDES, LABELS = [60.2, 60.0], [25.0, 25.3], ["north", "east"]


def train_model(table):
    return nearkin.train(table | {"y": LABELS}, "y", metric="haversine", k=1)


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    ("latitude", "longitude"),
    [
        ("lat", "lon"),
        ("pickup_latitude", "pickup_longitude"),
        ("StartLat", "StartLng"),
        ("london_lat", "london_long"),
        ("platform lat", "platform lon"),
        ("Latitud", "Longitud"),
        ("Широта", "Долгота"),
        ("coord_y", "coord_x"),
        ("lat", "b"),
        ("a", "lon"),
    ],
)
def test_names_identify_the_latitude(latitude, longitude, is_reversed):
    columns = [(latitude, LATITUDES), (longitude, LONGITUDES)]
    model = train_model(dict(columns[::-1] if is_reversed else columns))
    assert model.columns == [latitude, longitude]
    assert model.predict({longitude: [25.0], latitude: [60.0]}).tolist() == ["east"]
    assert "as the latitude" not in str(model)


def test_range_identifies_the_latitude_and_longitude_wraps_around():
    model = train_model({"a": [170.0, 179.5], "b": LATITUDES})
    assert model.predict({"a": [-179.5], "b": [60.2]}).tolist() == ["east"]
    assert model.columns == ["b", "a"] and "as the latitude" not in str(model)


def test_first_column_is_the_latitude_by_default_and_a_note_says_so():
    model = train_model({"a": LATITUDES, "b": LONGITUDES})
    assert model.predict({"a": [60.0], "b": [25.0]}).tolist() == ["east"]
    assert 'Taking "a" as the latitude and "b" as the longitude' in str(model)


@pytest.mark.parametrize("names", [("lat", "lon"), ("a", "b")])
def test_training_latitude_beyond_90_degrees_raises(names):
    with pytest.raises(InputError, match=r"row 2: the latitude .* is -95,"):
        train_model({name: [10.5, -95.0] for name in names})


@pytest.mark.parametrize("method", ["predict", "answer", "explain", "evaluate"])
def test_new_latitude_beyond_90_degrees_raises(method):
    model = train_model({"lat": LATITUDES, "lon": LONGITUDES})
    with pytest.raises(InputError, match='row 2: the latitude "lat" is 120,'):
        getattr(model, method)({"lat": [90.0, 120.0], "lon": [0.0, 60.0], "y": LABELS})
