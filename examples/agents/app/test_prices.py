import unittest

from prices import discounted


class Prices(unittest.TestCase):
    def test_a_tenth_off(self) -> None:
        self.assertEqual(discounted(200, 10), 180)
