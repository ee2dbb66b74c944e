"""Classify handwritten digits with nearkin and with scikit-learn.

The data is Alpaydin and Kaynak's optical digits (UCI), as shipped with scikit-learn.
"""

from timeit import repeat

from sklearn import neighbors
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nearkin

train, test, train_labels, test_labels = train_test_split(
    *load_digits(return_X_y=True), random_state=0
)
print(f"\nHandwritten digits: {len(train):,} training rows, {len(test)} test rows, k = 5")

for name, library in [("nearkin", nearkin), ("scikit-learn", neighbors)]:

    def predict(library=library):
        return library.KNeighborsClassifier(5).fit(train, train_labels).predict(test)

    seconds = min(repeat(predict, number=1, repeat=50))
    accuracy = (predict() == test_labels).mean()
    print(f"{name:>12}: accuracy {accuracy:.1%} in {seconds * 1e3:.1f} ms, warm")
